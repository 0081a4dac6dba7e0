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
from websockets.client import ClientProtocol
from websockets.uri import parse_uri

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


async def with_a_blocking_socket(url):
    """No event loop on the client's side, so most of the time is the server's."""
    uri = parse_uri(url)
    protocol = ClientProtocol(uri)
    with socket.create_connection((uri.host, uri.port)) as connection:

        def flush():
            connection.sendall(b"".join(protocol.data_to_send()))

        def next_events():
            while not (events := protocol.events_received()):
                if not (data := connection.recv(65536)):
                    raise ConnectionError("the server closed the connection")
                protocol.receive_data(data)
            return events

        async def send(data):
            protocol.send_text(data)
            flush()

        async def receive():
            return b"".join(frame.data + b"\n" for frame in next_events())

        protocol.send_request(protocol.connect())
        flush()
        next_events()
        client = await Client(send, receive, None).open()
        return await timed(lambda: client.prompt("hello"), TURNS)


async def with_an_asyncio_client(url):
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


CLIENTS = {
    "a blocking socket": with_a_blocking_socket,
    "`websockets` on asyncio": with_an_asyncio_client,
    "the SDK's": with_the_sdks_client,
}


async def main():
    with ExitStack() as stack:
        urls = []
        for command in SERVERS:
            server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(server.terminate)
            urls.append(json.loads(server.stdout.readline())["ws"])
        print("| Client | acpsim | SDK | Times as fast as the SDK |\n|---|---|---|---|")
        for name, client in CLIENTS.items():
            ours, sdk = await best(*(partial(client, url) for url in urls))
            print(f"| {name} | {show(ours)} | {show(sdk)} | {sdk / ours:.1f} |")


if __name__ == "__main__":
    serve_the_sdk() if "sdk" in sys.argv else asyncio.run(main())
