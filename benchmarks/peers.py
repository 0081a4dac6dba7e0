"""One minimal client, and the three agents that it is timed against."""

import asyncio
from itertools import count

import acp
from msgspec.json import decode, encode
from sdk_agent import CHUNKS, EchoAgent

from acpsim import AgentSpawnSpec, fake_agent
from acpsim.steps import say

SPEC = AgentSpawnSpec("agent")
STREAM = {"stream": say("x" * CHUNKS, chunk_size=1)}


class Client:
    """Sends one request at a time, and decodes every line that comes back."""

    def __init__(self, send, receive, close):
        self._send, self._receive, self.close = send, receive, close
        self._ids = count()
        self._unfinished = b""

    async def call(self, method, params):
        request = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}
        await self._send(encode(request) + b"\n")
        updates = 0
        while True:
            *lines, self._unfinished = (self._unfinished + await self._receive()).split(b"\n")
            for message in map(decode, lines):
                if "method" not in message:
                    return message["result"], updates
                updates += 1

    async def open(self):
        await self.call("initialize", {"protocolVersion": 1})
        result, _ = await self.call("session/new", {"cwd": "/project", "mcpServers": []})
        self._session = result["sessionId"]
        return self

    async def prompt(self, text, updates=1):
        params = {"sessionId": self._session, "prompt": [{"type": "text", "text": text}]}
        assert await self.call("session/prompt", params) == ({"stopReason": "end_turn"}, updates)


async def spawn(agent):
    process = await agent.spawn(SPEC)
    return Client(process.stdin.send, process.stdout.receive, process.aclose)


async def start_acpsim(streaming=False):
    return await spawn(fake_agent(script=STREAM) if streaming else fake_agent())


class _IntoReader(asyncio.Transport):
    """The least that a StreamWriter needs. It has no limit, which is to the SDK's advantage."""

    def __init__(self, reader):
        super().__init__()
        self.write, self.close = reader.feed_data, reader.feed_eof

    def is_closing(self):
        return False


async def start_sdk(streaming=False):
    to_agent, to_client = asyncio.StreamReader(), asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(to_agent)
    writer = asyncio.StreamWriter(
        _IntoReader(to_client), protocol, None, asyncio.get_running_loop()
    )
    serving = asyncio.create_task(acp.run_agent(EchoAgent(), writer, to_agent))

    async def send(data):
        await asyncio.sleep(0)  # a checkpoint, as any of anyio's byte streams has
        to_agent.feed_data(data)

    async def close():
        to_agent.feed_eof()
        await serving
        writer.close()

    return Client(send, lambda: to_client.read(65536), close)


async def start_floor(streaming=False):
    """No agent at all: only the JSON work, and one pass through the event loop each way."""
    replies = []

    async def send(data):
        await asyncio.sleep(0)
        request, result = decode(data), {"sessionId": "session"}
        if request["method"] == "session/prompt":
            text, result = request["params"]["prompt"][0]["text"], {"stopReason": "end_turn"}
            for chunk in ["x"] * CHUNKS if text == "stream" else [text]:
                content = {"type": "text", "text": chunk}
                update = {"sessionUpdate": "agent_message_chunk", "content": content}
                params = {"sessionId": "session", "update": update}
                replies.append(
                    encode({"jsonrpc": "2.0", "method": "session/update", "params": params})
                )
        replies.append(encode({"jsonrpc": "2.0", "id": request["id"], "result": result}))

    async def receive():
        await asyncio.sleep(0)
        data = b"\n".join([*replies, b""])
        replies.clear()
        return data

    return Client(send, receive, lambda: asyncio.sleep(0))
