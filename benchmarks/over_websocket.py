"""Times a turn over WebSocket on `acpsim serve` and on the official Python SDK's server.

Each server is a process of its own. It needs the group `peers`.
"""

import asyncio
import json
import socket
import subprocess
import sys
from contextlib import ExitStack
from functools import partial

import acp
import uvicorn
from acp.http.asgi import create_asgi_app
from acp.schema import TextContentBlock
from acp.ws.client import create_websocket_stream
from peers import Client
from run import best, show, timed
from sdk_agent import EchoAgent
from websockets.asyncio.client import connect

TURNS = 1000
SERVERS = ([sys.executable, "-m", "acpsim", "serve"], [sys.executable, __file__, "sdk"])


def serve_the_sdk():
    def make_agent(client):
        agent = EchoAgent()
        agent.on_connect(client)
        return agent

    listening = socket.create_server(("127.0.0.1", 0))
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(json.dumps({"ws": f"ws://127.0.0.1:{listening.getsockname()[1]}/acp"}), flush=True)
    config = uvicorn.Config(create_asgi_app(make_agent), lifespan="off", log_level="critical")
    uvicorn.Server(config).run([listening])


async def with_a_minimal_client(url):
    async with connect(url, compression=None, proxy=None) as websocket:

        async def receive():
            return await websocket.recv(decode=False) + b"\n"

        client = await Client(partial(websocket.send, text=True), receive, None).open()
        return await timed(lambda: client.prompt("hello"), TURNS)


async def with_the_sdks_client(url):
    class Listener:
        updates = 0

        async def session_update(self, **_):
            self.updates += 1

    agent = acp.connect_to_agent(listener := Listener(), await create_websocket_stream(url))
    await agent.initialize(protocol_version=1)
    session = (await agent.new_session(cwd="/project", mcp_servers=[])).session_id
    prompt = [TextContentBlock(text="hello")]
    seconds = await timed(lambda: agent.prompt(session_id=session, prompt=prompt), TURNS)
    await agent.close()
    assert listener.updates == TURNS
    return seconds


async def main():
    with ExitStack() as stack:
        urls = []
        for command in SERVERS:
            server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(server.terminate)
            urls.append(json.loads(server.stdout.readline())["ws"])
        print("| Client | acpsim | SDK | Times as fast as the SDK |\n|---|---|---|---|")
        for name, client in {"minimal": with_a_minimal_client, "SDK": with_the_sdks_client}.items():
            ours, sdk = await best(*(partial(client, url) for url in urls))
            print(f"| {name} | {show(ours)} | {show(sdk)} | {sdk / ours:.1f} |")


if __name__ == "__main__":
    serve_the_sdk() if "sdk" in sys.argv else asyncio.run(main())
