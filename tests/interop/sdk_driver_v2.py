"""Plays one connection on the official Python SDK's v2 client, and prints the updates.

Usage: python sdk_driver_v2.py AGENT SESSION PROMPT...; SESSION is `new`, or an id to resume.
"""

import asyncio
import json
import sys
from asyncio.subprocess import PIPE

from acp.experimental import v2
from acp.experimental.v2 import schema


class Client:
    def __init__(self):
        self.updates, self.stops = [], asyncio.Queue()

    def on_connect(self, agent):
        self.agent = agent

    async def request_permission(self, session_id, title, **_):
        if title != "Cancel me":
            return {"outcome": {"outcome": "selected", "optionId": "allow"}}
        await self.agent.cancel_session(session_id)
        return {"outcome": {"outcome": "cancelled"}}

    async def create_elicitation(self, **_):
        return {"action": "accept"}

    async def complete_elicitation(self, **_):
        pass

    async def session_update(self, update, **_):
        self.updates.append(update.model_dump(mode="json", by_alias=True, exclude_none=True))
        if "stopReason" in self.updates[-1]:
            self.stops.put_nowait(None)


async def main(agent_path, session_id, *prompts):
    process = await asyncio.create_subprocess_exec(agent_path, stdin=PIPE, stdout=PIPE)
    client = Client()
    async with v2.connect_to_agent(client, process.stdin, process.stdout) as agent:
        offered = schema.ClientCapabilities.model_validate({"elicitation": {"form": {}, "url": {}}})
        await agent.initialize(2, schema.Implementation(name="driver", version="1"), offered)
        if session_id == "new":
            session_id = (await agent.new_session("/project")).session_id
        else:
            start = schema.ReplayFromStartVariant()
            await agent.resume_session(session_id, "/project", replay_from=start)
        for text in prompts:
            await agent.prompt(session_id, [schema.TextContentBlock(text=text)])
            await client.stops.get()
    process.stdin.close()
    await process.wait()
    print(json.dumps(client.updates))


asyncio.run(main(*sys.argv[1:]))
