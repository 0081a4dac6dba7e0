"""A client that hides nothing: it writes the bytes it is given, and shows those it reads."""

import json
import sys
from itertools import count

import anyio

from acpsim import AgentSpawnSpec

SPEC = AgentSpawnSpec("my-agent", cwd="/project")
ACPSIM = [sys.executable, "-m", "acpsim"]
SESSION = "acp-session-1"
NEW = {"cwd": "/project", "mcpServers": []}
ALLOW = {"outcome": {"outcome": "selected", "optionId": "allow"}}
EVERYTHING = {"fs": {"readTextFile": True, "writeTextFile": True}, "terminal": True}


def line(**fields):
    return json.dumps({"jsonrpc": "2.0", **fields}).encode() + b"\n"


def prompt_params(text, session=SESSION):
    return {"sessionId": session, "prompt": [{"type": "text", "text": text}]}


def updates(messages):
    return [m["params"]["update"] for m in messages if m.get("method") == "session/update"]


def said(messages):
    chunks = [u for u in updates(messages) if u["sessionUpdate"] == "agent_message_chunk"]
    return [chunk["content"]["text"] for chunk in chunks]


class Wire:
    def __init__(self, process):
        self.process = process
        self.buffer = b""
        self.ids = count(1)

    async def write(self, data):
        await self.process.stdin.send(data)

    async def send(self, **fields):
        await self.write(line(**fields))

    async def read_line(self):
        while b"\n" not in self.buffer:
            self.buffer += await self.process.stdout.receive()
        first, _, self.buffer = self.buffer.partition(b"\n")
        return first

    async def read(self):
        return json.loads(await self.read_line())

    async def rest(self):
        """All the bytes up to the end of stdout."""
        return self.buffer + b"".join([data async for data in self.process.stdout])

    async def until(self, request_id):
        """The messages up to the response to this id. Permissions are granted on the way."""
        messages = [await self.read()]
        while "method" in messages[-1] or messages[-1]["id"] != request_id:
            if messages[-1].get("method") == "session/request_permission":
                await self.send(id=messages[-1]["id"], result=ALLOW)
            messages.append(await self.read())
        return messages

    async def start(self, method, params):
        request_id = next(self.ids)
        await self.send(id=request_id, method=method, params=params)
        return request_id

    async def exchange(self, method, params):
        return await self.until(await self.start(method, params))

    async def result(self, method, params):
        return (await self.exchange(method, params))[-1]["result"]

    async def error(self, method, params):
        return (await self.exchange(method, params))[-1]["error"]

    async def begin(self, text, session=SESSION):
        return await self.start("session/prompt", prompt_params(text, session))

    async def prompt(self, text, session=SESSION):
        return await self.until(await self.begin(text, session))

    async def cancel(self, session=SESSION):
        await self.send(method="session/cancel", params={"sessionId": session})

    async def initialize(self, capabilities=None):
        params = {"protocolVersion": 1, "clientCapabilities": capabilities or {}}
        return await self.result("initialize", params)

    async def open(self, capabilities=None):
        await self.initialize(capabilities)
        await self.result("session/new", NEW)
        return self

    async def is_quiet(self):
        """Whether the next thing that the agent says is its answer to a question asked now."""
        return len(await self.exchange("_test/anyone", {})) == 1


async def spawn(agent):
    return Wire(await agent.spawn(SPEC))


async def connect(agent, capabilities=None):
    """A new process of the agent, with a session open."""
    return await (await spawn(agent)).open(capabilities)


async def start_real(*args, command=(*ACPSIM, "agent"), **options):
    return Wire(await anyio.open_process([*command, *map(str, args)], **options))
