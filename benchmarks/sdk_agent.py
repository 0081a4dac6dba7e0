"""The peer: an echo agent on the official Python SDK. As a script, it serves stdio."""

import asyncio

import acp
from acp.schema import AgentMessageChunk, TextContentBlock

CHUNKS = 20_000


class EchoAgent:
    def on_connect(self, client):
        self._client = client

    async def initialize(self, protocol_version, **_):
        return acp.InitializeResponse(protocol_version=protocol_version)

    async def new_session(self, cwd, **_):
        return acp.NewSessionResponse(session_id="session")

    async def prompt(self, prompt, session_id, **_):
        text = prompt[0].text
        for chunk in ["x"] * CHUNKS if text == "stream" else [text]:
            update = AgentMessageChunk(content=TextContentBlock(text=chunk))
            await self._client.session_update(session_id, update)
        return acp.PromptResponse(stop_reason="end_turn")


if __name__ == "__main__":
    asyncio.run(acp.run_agent(EchoAgent()))
