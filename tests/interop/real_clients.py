"""Ways to set real clients on the fake agent, and to see afterwards what the agent saw."""

import asyncio
import json
import os
import subprocess
from contextlib import asynccontextmanager

import acp

from acpsim import AgentSpawnSpec, Transcript, fake_agent, install_agent, message_stream
from tests.interop import sdk_driver
from tests.node import ACPX, INTEROP
from tests.schema import assert_fits_schema

# The Python SDK still counts elicitation as unstable.
_PYTHON_OPTIONS = {"use_unstable_protocol": True}


class InstalledAgent:
    """`acpsim agent` as an executable. Its processes share their sessions and a transcript."""

    def __init__(self, folder, *args):
        self._transcript = folder / "transcript.jsonl"
        files = ("--transcript", self._transcript, "--state", folder / "state.jsonl")
        self.path = str(install_agent(folder, "agent", *args, *files))

    def seen(self):
        """A fake agent whose views show what those processes did."""
        agent = fake_agent()
        agent.transcript.events += Transcript.load(self._transcript).events
        return agent


def play_in_memory(agent, cwd, plan):
    @asynccontextmanager
    async def connect(client):
        process = await agent.spawn(AgentSpawnSpec("agent"))
        connection = acp.connect_to_agent(client, message_stream(process), **_PYTHON_OPTIONS)
        try:
            yield connection, process
        finally:
            await connection.close()

    return _play(connect, cwd, plan)


def python_in_memory(folder, script, plan):
    agent = fake_agent(script=script)
    return play_in_memory(agent, folder, plan), agent


def python_over_stdio(folder, script, plan):
    agent = InstalledAgent(folder, script)

    def connect(client):
        patient = {"shutdown_timeout": 60}
        return acp.spawn_agent_process(
            client, agent.path, transport_kwargs=patient, **_PYTHON_OPTIONS
        )

    return _play(connect, folder, plan), agent.seen()


def typescript_over_stdio(folder, script, plan):
    agent = InstalledAgent(folder, script)
    done = _run(["node", INTEROP / "sdk_driver.js", agent.path, json.dumps(plan)], folder)
    return json.loads(done.stdout), agent.seen()


def acpx(agent_command, folder, prompt):
    """What acpx prints for one prompt. `folder` is its home too, so it has no settings."""
    command = [ACPX, "--agent", agent_command, "--approve-all", "exec", prompt]
    return _run(command, folder, HOME=str(folder)).stdout


def assert_agent_fits_schema(transcript):
    """All that the agent sent, but for the request that `malformed` spoils on purpose."""
    for number in {event.process for event in transcript.events}:
        one = Transcript("agent", [event for event in transcript.events if event.process == number])
        sent = [m for m in one.messages("agent") if "call-malformed" not in json.dumps(m)]
        assert_fits_schema(sent, one.messages("client"))


def texts(updates, kind="agent_message_chunk"):
    return [update["content"]["text"] for update in updates if update["sessionUpdate"] == kind]


def _play(connect, cwd, plan):
    async def play_all():
        async with asyncio.timeout(120):
            return [await sdk_driver.play(connect, str(cwd), **each) for each in plan]

    return asyncio.run(play_all())


def _run(command, cwd, **env):
    done = subprocess.run(
        command,
        cwd=cwd,
        env=os.environ | env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=120,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done
