"""Plays a connection on the official Python SDK's client, and tells what it saw."""

import asyncio
from itertools import count

from acp import schema


class BareClient:
    def __init__(self):
        self.updates = []

    async def request_permission(self, options, **_):
        return {"outcome": {"outcome": "selected", "optionId": options[0].option_id}}

    async def session_update(self, update, **_):
        self.updates.append(update.model_dump(mode="json", by_alias=True, exclude_none=True))


class FullClient(BareClient):
    def __init__(self):
        super().__init__()
        self._terminals = count(1)

    async def read_text_file(self, **_):
        return schema.ReadTextFileResponse(content="from the client")

    async def create_terminal(self, **_):
        return schema.CreateTerminalResponse(terminal_id=f"terminal-{next(self._terminals)}")

    async def terminal_output(self, **_):
        return schema.TerminalOutputResponse(output="acpsim tour\n", truncated=False)

    async def wait_for_terminal_exit(self, **_):
        return schema.WaitForTerminalExitResponse(exit_code=0)

    async def create_elicitation(self, **_):
        return schema.AcceptElicitationResponse(action="accept")

    async def write_text_file(self, **_):
        pass

    kill_terminal = release_terminal = complete_elicitation = write_text_file


async def play(connect, cwd, prompts, capabilities=None, load=None):
    """`connect(client)` is a context manager that gives the SDK's connection and the process."""
    client, endings = FullClient() if capabilities else BareClient(), []
    async with connect(client) as (agent, process):
        offered = schema.ClientCapabilities.model_validate(capabilities or {})
        await agent.initialize(protocol_version=1, client_capabilities=offered)
        if load:
            await agent.load_session(session_id=load, cwd=cwd, mcp_servers=[])
        session_id = load or (await agent.new_session(cwd=cwd)).session_id
        for text in prompts:
            turn = agent.prompt(session_id=session_id, prompt=[schema.TextContentBlock(text=text)])
            cancels = [agent.cancel(session_id=session_id)] if text == "hang" else []
            try:
                response, *_ = await asyncio.gather(turn, *cancels)
            except ConnectionError:
                endings.append("closed")
            else:
                endings.append(response.stop_reason)
    return {"updates": client.updates, "endings": endings, "code": process.returncode}
