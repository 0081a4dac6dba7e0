"""An agent on the official Python SDK. Each prompt names something to ask of the client."""

import asyncio
import os

import acp
from acp import schema


class Agent:
    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, **_):
        return acp.InitializeResponse(
            protocol_version=protocol_version,
            auth_methods=[schema.AuthMethodAgent(id="key", name="Key")],
        )

    async def authenticate(self, method_id, **_):
        self.method_id = method_id

    async def new_session(self, cwd, **_):
        self.cwd = cwd
        return acp.NewSessionResponse(session_id=f"by-{self.method_id}")

    async def cancel(self, session_id, **_):
        pass  # its turns end when the client answers their question

    async def prompt(self, session_id, prompt, **_):
        self.id = session_id
        try:
            text = await getattr(self, f"do_{prompt[0].text}")()
        except acp.RequestError as error:
            text = f"error {error.code}"
        content = schema.TextContentBlock(type="text", text=text)
        chunk = schema.AgentMessageChunk(session_update="agent_message_chunk", content=content)
        await self.client.session_update(self.id, chunk)
        return acp.PromptResponse(stop_reason="cancelled" if text == "cancelled" else "end_turn")

    async def do_copy(self):
        read = await self.client.read_text_file(self.id, f"{self.cwd}/in.txt", line=2, limit=1)
        await self.client.write_text_file(self.id, f"{self.cwd}/out/copy.txt", read.content)
        return "copied"

    async def do_missing(self):
        return (await self.client.read_text_file(self.id, f"{self.cwd}/missing")).content

    async def do_build(self):
        made = await self.client.create_terminal(self.id, "make", ["all"], output_byte_limit=5)
        status = await self.client.wait_for_terminal_exit(self.id, made.terminal_id)
        output = await self.client.terminal_output(self.id, made.terminal_id)
        await self.client.kill_terminal(self.id, made.terminal_id)
        await self.client.release_terminal(self.id, made.terminal_id)
        return f"{status.exit_code} {output.output} {output.truncated}"

    async def do_form(self):
        form = acp.ElicitationSchema(
            properties={"name": acp.ElicitationStringPropertySchema(type="string")}
        )
        mode = acp.ElicitationFormSessionMode(session_id=self.id, requested_schema=form)
        return (await self.client.create_elicitation("Which branch?", mode)).content["name"]

    async def do_ask(self):
        option = schema.PermissionOption(option_id="yes", name="Yes", kind="allow_once")
        call = schema.ToolCallUpdate(tool_call_id="call")
        return (await self.client.request_permission(self.id, call, [option])).outcome.outcome

    async def do_die(self):
        os.write(2, b"out of memory")
        os._exit(9)


asyncio.run(acp.run_agent(Agent()))
