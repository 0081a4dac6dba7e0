"""A client on the official Python SDK, with its default settings, for an agent on a network.

Usage: python client.py URL VERSION PROMPT... It prints the agent's text and each stop reason. In
place of a prompt, `load` or `resume` opens the session again, on a new connection. It allows
everything, and cancels on Ctrl-C, or when the agent says "Waiting".
"""

import asyncio
import os
import signal
import sys

import acp
from acp.http.client import create_http_stream
from acp.ws.client import create_websocket_stream

URL, VERSION, *PROMPTS = sys.argv[1:]
PLACE = {"cwd": os.getcwd(), "mcp_servers": []}
if IS_V2 := VERSION == "2":
    from acp.experimental import v2 as sdk
else:
    sdk = acp


class Client:
    session_id = None
    is_prompting = is_working = False

    async def connect(self):
        self.endings = endings = asyncio.Queue()
        stream = await create_websocket_stream(URL) if URL[:2] == "ws" else create_http_stream(URL)

        async def watched(receive=stream.receive):
            """On v2 no request is pending during a turn, so nothing else tells of the end."""
            if (message := await receive()) is None:
                endings.put_nowait(None)
            return message

        stream.receive = watched
        self.agent = sdk.connect_to_agent(self, stream)
        info = {"info": sdk.schema.Implementation(name="py", version="1")} if IS_V2 else {}
        await self.agent.initialize(protocol_version=int(VERSION), **info)

    async def reopen(self, how):
        await self.agent.close()
        await self.connect()
        given = {"session_id": self.session_id, **PLACE}
        if how == "load" and IS_V2:
            how, given["replay_from"] = "resume", sdk.schema.ReplayFromStartVariant(type="start")
        await getattr(self.agent, f"{how}_session")(**given)
        await asyncio.sleep(0)  # the SDK gives each update a task, which the result may overtake

    async def prompt(self, text):
        self.is_prompting, block = True, sdk.schema.TextContentBlock(type="text", text=text)
        result = await self.agent.prompt(session_id=self.session_id, prompt=[block])
        await asyncio.sleep(0)
        ending = await self.endings.get() if IS_V2 else result
        if ending is None:
            raise ConnectionError("the connection has ended")
        self.is_prompting = False
        print(f"[{ending.stop_reason}]", flush=True)

    def cancel(self):
        send = self.agent.cancel_session if IS_V2 else self.agent.cancel
        self.cancelling = asyncio.create_task(send(self.session_id))

    async def request_permission(self, options, **_):
        allowing = next(option for option in options if option.kind.startswith("allow"))
        return {"outcome": {"outcome": "selected", "optionId": allowing.option_id}}

    async def session_update(self, update, **_):
        if update.session_update == "state_update":
            if update.state == "idle" and self.is_working:
                self.endings.put_nowait(update)
            self.is_working = update.state != "idle"
        elif update.session_update == "agent_message_chunk":
            print(update.content.text, flush=True)
            if update.content.text == "Waiting" and self.is_prompting:
                self.cancel()


async def main():
    client = Client()
    try:
        await client.connect()
        client.session_id = (await client.agent.new_session(**PLACE)).session_id
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, client.cancel)
        for text in PROMPTS:
            await (client.reopen if text in ("load", "resume") else client.prompt)(text)
    finally:
        if hasattr(client, "agent"):
            await client.agent.close()


asyncio.run(main())
