"""The exact order of the faults of ACP v2, and of those that take another form there."""

import json
from base64 import b64decode

import pytest

from acpsim import fake_agent, faults, virtual_time
from tests.agent.v2_wire import REPLAY, outline, spawn, start
from tests.wire import NEW, said, updates

pytestmark = pytest.mark.anyio

BEGIN = "result user_message running"
CHUNK = "agent_message_chunk"


@pytest.fixture
def anyio_backend():
    return virtual_time("asyncio")


async def all_that_follows(fault, text="hello"):
    """What a client that answers nothing gets for a prompt."""
    _, wire = await start(faults=[fault])
    await wire.begin(text)
    await wire.process.stdin.aclose()
    return list(map(json.loads, (await wire.rest()).splitlines()))


@pytest.mark.parametrize(
    ("fault", "order"),
    [
        ("stale-idle", f"result user_message end_turn running {CHUNK} end_turn"),
        (faults.stale_idle(False), f"result user_message idle running {CHUNK} end_turn"),
        ("error-stop", f"{BEGIN} {CHUNK} error"),
        ("late-ack", f"user_message running {CHUNK} end_turn result"),
        ("no-stop-reason", f"{BEGIN} {CHUNK} idle"),
        ("rewrite-message", f"{BEGIN} {CHUNK} agent_message end_turn"),
        ("never-idle", f"{BEGIN} {CHUNK}"),
        ("exit-after-ack", "result"),
        ("unprompted-work", f"running agent_thought_chunk end_turn {BEGIN} {CHUNK} end_turn"),
        ("background-after-idle", f"{BEGIN} {CHUNK} in_progress end_turn completed idle"),
        (
            "future-values",
            f"{BEGIN} pending in_progress weather_update paused throttled unknown dozing running "
            f"completed {CHUNK} end_turn",
        ),
        ("late-update", f"{BEGIN} {CHUNK} end_turn {CHUNK}"),
        ("early-stop", f"{BEGIN} {CHUNK} max_tokens"),
        ("error-data", "error"),
    ],
    ids=str,
)
async def test_the_order_of_a_turn(fault, order):
    assert outline(await all_that_follows(fault)) == order


@pytest.mark.parametrize(
    ("fault", "result"), [("empty-ack", {}), ("v1-ack", {"stopReason": "end_turn"})]
)
async def test_the_wrong_results(fault, result):
    assert (await all_that_follows(fault))[0]["result"] == result


async def test_the_spoilt_chunks():
    assert "messageId" not in updates(await all_that_follows("chunk-without-id"))[2]
    assert said((await all_that_follows("batch"))[3]) == ["hello"]


async def test_interleaved_messages():
    messages = await all_that_follows("interleaved-messages")
    first, second, third = (update["messageId"] for update in updates(messages)[2:5])
    assert (said(messages), first == third != second) == (["h", "lo", "el"], True)


async def test_null_clears():
    cleared = updates(await all_that_follows("null-clears"))[4]
    assert {key for key, value in cleared.items() if value is None} >= {"title", "content"}


async def test_split_terminal_utf8():
    chunks = [
        u["data"] for u in updates(await all_that_follows("split-terminal-utf8")) if "data" in u
    ]
    first, second = map(b64decode, chunks)
    assert (first[-1:] + second[:2], chunks[0][-1]) == ("€".encode(), "=")


async def test_id_collision_keeps_the_prompt_pending_until_the_agent_has_asked():
    *_, request, result = await all_that_follows("id-collision")
    assert (outline([request, result]), request["id"]) == ("session/request_permission result", 3)
    assert result["id"] == 3


async def test_truncated_replay():
    _, wire = await start(faults=["truncated-replay"])
    assert outline(await wire.exchange("session/resume", REPLAY)) == f"{CHUNK} error"


async def test_v1_only_goes_on_in_v1_with_the_faults_of_v1():
    agent = fake_agent(faults=["v1-only", "new-file-diff"], versions=[1, 2])
    wire = await spawn(agent)
    assert (await wire.initialize())["protocolVersion"] == 1
    await wire.result("session/new", NEW)
    assert (await wire.until(await wire.begin("hi")))[-1]["result"] == {"stopReason": "end_turn"}
    assert agent.fired == ["v1-only", "new-file-diff"]
