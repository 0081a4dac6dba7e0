"""Agents for the client's tests."""

import json
import sys
from contextlib import asynccontextmanager

from acpsim import AgentSpawnSpec, fake_agent, fake_client, local_host

SPEC = AgentSpawnSpec("agent", cwd="/project")


@asynccontextmanager
async def opened(agent, **options):
    """A client of a fake agent, and its first session."""
    async with fake_client(await agent.spawn(SPEC), **options) as client:
        yield client, await client.new_session("/project")


async def play(*steps, **options):
    """Let a fake agent play the steps in one turn, and give that agent."""
    agent = fake_agent(script={"go": list(steps)})
    async with opened(agent, **options) as (_, session):
        await session.prompt("go")
    assert agent.client_violations == []
    return agent


def line(**fields):
    return json.dumps({"jsonrpc": "2.0", **fields}) + "\n"


def chunk(text):
    return {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}


def update_line(session_id, update):
    return line(method="session/update", params={"sessionId": session_id, "update": update})


async def real_agent(after_initialize, before=""):
    """A real process that answers `initialize`, and then runs some Python."""
    answer = line(id=0, result={"protocolVersion": 1})
    code = (
        f"import os, signal, subprocess, sys, time\n{before}\n"
        f"sys.stdin.readline(); os.write(1, {answer.encode()!r})\n{after_initialize}"
    )
    return await local_host().spawn(AgentSpawnSpec(sys.executable, ["-ISc", code]))
