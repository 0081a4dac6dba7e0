"""The fake client against agents on the official SDKs."""

import sys

import anyio
import pytest

from acpsim import AgentExited, AgentSpawnSpec, fake_client, local_host, memory_host
from tests.node import EXAMPLE_AGENT, INTEROP, needs_node
from tests.schema import assert_fits_schema, needs_schema

pytestmark = pytest.mark.anyio


async def spawn(*command):
    return await local_host().spawn(AgentSpawnSpec(command[0], command[1:]))


def assert_kept_the_rules(client):
    assert_fits_schema(client.transcript.messages("client"), client.transcript.messages("agent"))
    assert client.transcript.violations == []


@needs_schema
@pytest.mark.parametrize("anyio_backend", ["asyncio", pytest.param("trio", marks=pytest.mark.slow)])
async def test_an_agent_on_the_python_sdk(anyio_backend):
    host = memory_host(
        files={"/project/in.txt": "one\ntwo\nthree\n"},
        exec={"make all": {"code": 2, "stdout": "built éok!!"}},
    )
    asked = []

    async def allow_then_cancel(request):
        asked.append(request)
        if len(asked) == 2:
            await session.cancel()
        return "allow"

    process = await spawn(sys.executable, INTEROP / "sdk_agent.py")
    options = {"auth": True, "elicit": {"name": "main"}}
    async with fake_client(process, host, allow_then_cancel, **options) as client:
        session = await client.new_session("/project")
        prompts = ("copy", "missing", "build", "form", "ask", "ask")
        replies = [await session.prompt(text) for text in prompts]
        with pytest.raises(AgentExited) as caught:
            await session.prompt("die")
    assert session.id == "by-key"
    assert [reply.text for reply in replies] == [
        *("copied", "error -32002", "2 ok!! True", "main", "selected", "cancelled")
    ]
    assert host.files["/project/out/copy.txt"] == "two\n"
    assert [call.argv for call in host.calls] == [("make", "all")]
    assert (caught.value.code, caught.value.stderr) == (9, "out of memory")
    assert_kept_the_rules(client)


@needs_node
@pytest.mark.slow
async def test_the_example_agent_of_the_typescript_sdk():
    replies = {}

    async def prompt(name):
        replies[name] = await sessions[name].prompt("Improve the project")

    def decide(request):
        return request["sessionId"] == sessions["allowed"].id

    async with fake_client(await spawn("node", EXAMPLE_AGENT), permissions=decide) as client:
        names = ("allowed", "rejected", "cancelled")
        sessions = {name: await client.new_session("/project") for name in names}
        async with anyio.create_task_group() as tasks:
            for name in names:
                tasks.start_soon(prompt, name)
            await sessions["cancelled"].wait_for("tool_call")
            await sessions["cancelled"].cancel()
    assert replies["allowed"].text.endswith("have been applied.")
    assert [call["status"] for call in replies["allowed"].tool_calls] == ["completed"] * 2
    assert replies["rejected"].text.endswith("skip the configuration update.")
    assert replies["cancelled"].stop_reason == "cancelled"
    assert client.process.returncode == 0
    assert_kept_the_rules(client)
