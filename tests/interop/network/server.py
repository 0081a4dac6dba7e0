"""An agent behind the official Python SDK's server. It prints its port.

Usage: python server.py [CERTIFICATE KEY]. It demands the header `Authorization: made-up`, and
its cookie. It echoes a prompt; `ask` asks first, and `hang` waits for a cancel. With the header
`Only-V1`, it has no v2.
"""

import asyncio
import socket
import sys

import acp
import uvicorn
from acp import schema
from acp.experimental.negotiation import AgentProtocolRouter
from acp.experimental.v2 import schema as v2
from acp.http.asgi import create_asgi_app
from starlette.responses import PlainTextResponse

said = {}


class Agent:
    def __init__(self, client):
        self.client = client
        self.cancelled = asyncio.Event()

    async def initialize(self, protocol_version, **_):
        sessions = {"resume": {}}
        offered = {"loadSession": True, "sessionCapabilities": sessions}
        return acp.InitializeResponse(protocol_version=1, agent_capabilities=offered)

    async def new_session(self, **_):
        said[session_id := f"s{len(said)}"] = []
        return acp.NewSessionResponse(session_id=session_id)

    async def load_session(self, session_id, **_):
        for text in said[session_id]:
            await self.say(session_id, text)
        return acp.LoadSessionResponse()

    async def resume_session(self, **_):
        return schema.ResumeSessionResponse()

    async def cancel(self, **_):
        self.cancelled.set()

    async def prompt(self, session_id, prompt, **_):
        text = prompt[0].text
        if text == "ask":
            option = schema.PermissionOption(option_id="yes", name="Yes", kind="allow_once")
            call = schema.ToolCallUpdate(tool_call_id="call")
            answer = await self.client.request_permission(session_id, call, [option])
            text = answer.outcome.option_id
        said[session_id].append(text)
        await self.say(session_id, text)
        if text == "hang":
            await self.cancelled.wait()
        return acp.PromptResponse(stop_reason="cancelled" if text == "hang" else "end_turn")

    async def say(self, session_id, text):
        chunk = schema.AgentMessageChunk(content=schema.TextContentBlock(text=text))
        await self.client.session_update(session_id, chunk)


class NewAgent:
    """On v2 it only echoes, and replays what it has said."""

    def __init__(self, client):
        self.client = client

    async def initialize(self, **_):
        info = {"name": "py", "version": "1"}
        return v2.InitializeResponse(protocol_version=2, info=info, capabilities={"session": {}})

    async def new_session(self, **_):
        said[session_id := f"s{len(said)}"] = []
        return v2.NewSessionResponse(session_id=session_id)

    async def resume_session(self, session_id, **_):
        for update in said[session_id]:
            await self.client.session_update(session_id, update)
        return v2.ResumeSessionResponse()

    async def prompt(self, session_id, prompt, **_):
        name = f"m{len(said[session_id])}"
        asked = v2.UserMessageUpdate(message_id=name, content=prompt)
        reply = v2.AgentMessageChunk(message_id=f"re-{name}", content=prompt[0])
        said[session_id].append(reply)
        idle = v2.IdleSessionStateUpdate(stop_reason="end_turn")
        for update in (asked, v2.RunningSessionStateUpdate(), reply, idle):
            await self.client.session_update(session_id, update)
        return v2.PromptResponse(message_id=name)


both, old = create_asgi_app(AgentProtocolRouter(v1=Agent, v2=NewAgent)), create_asgi_app(Agent)


async def app(scope, receive, send):
    async def with_cookie(event):
        if event["type"] == "http.response.start":
            event["headers"] = [*event["headers"], (b"set-cookie", b"node=7; Path=/; HttpOnly")]
        await send(event)

    headers = dict(scope["headers"])
    lost_cookie = b"acp-connection-id" in headers and headers.get(b"cookie") != b"node=7"
    if headers.get(b"authorization") != b"made-up" or lost_cookie:
        await PlainTextResponse("who are you?", 401)(scope, receive, send)
    else:
        await (old if b"only-v1" in headers else both)(scope, receive, with_cookie)


listening = socket.create_server(("127.0.0.1", 0))
print(listening.getsockname()[1], flush=True)
tls = dict(zip(("ssl_certfile", "ssl_keyfile"), sys.argv[1:], strict=False))
uvicorn.Server(uvicorn.Config(app, lifespan="off", log_level="critical", **tls)).run([listening])
