import pytest

from acpsim import fake_agent, fake_client, memory_host
from acpsim.plugs import LogEntry, Message, create_plug_harness, plug_chain, use
from acpsim.steps import say, tool
from examples.permission_policy import PermissionPolicy

pytestmark = pytest.mark.anyio


def request(kind):
    options = [
        {"optionId": "yes", "name": "Yes", "kind": "allow_once"},
        {"optionId": "no", "name": "No", "kind": "reject_once"},
    ]
    params = {"sessionId": "s", "toolCall": {"toolCallId": "t", "kind": kind}, "options": options}
    return Message("session/request_permission", params, "to_client")


@pytest.mark.parametrize(("kind", "option"), [("read", "yes"), ("delete", "no")])
async def test_the_policy_answers_by_itself(kind, option):
    harness = create_plug_harness(PermissionPolicy(), inputs={"reject": ["delete"]})
    handled = await harness.message(request(kind))
    assert handled.result["outcome"]["optionId"] == option
    assert handled.forwarded == []


async def test_the_rest_goes_to_the_client():
    harness = create_plug_harness(PermissionPolicy())
    handled = await harness.message(request("edit"), reply=lambda message: {"asked": True})
    assert (handled.result, handled.forwarded) == ({"asked": True}, [request("edit")])


async def test_between_a_client_and_an_agent():
    steps = [tool(kind, kind=kind, ask=True, do=[say(kind)]) for kind in ("read", "edit")]
    host = memory_host(spawn=fake_agent(script={"go": steps}).spawn)
    async with (
        plug_chain([use(PermissionPolicy())], host=host) as chain,
        fake_client(await chain.spawn(), permissions="reject") as client,
    ):
        session = await client.new_session("/project")
        assert (await session.prompt("go")).text == "read"
    assert chain.logs == [LogEntry("info", "decided", {"kind": "read", "verdict": "allow"})]
