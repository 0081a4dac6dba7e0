import pytest

from acpsim import memory_host
from acpsim.plugs import StoredPlugState, TeardownInfo, create_plug_harness, memory_state_store
from examples.sandbox_plug import Sandbox

pytestmark = pytest.mark.anyio


def harness_for(inside, *stored):
    return create_plug_harness(
        Sandbox(lambda name: inside),
        id="box",
        inputs={"image": "debian"},
        host=memory_host(exec={"sandbox create debian": "box-1\n", "sandbox delete box-1": None}),
        store=memory_state_store(stored),
    )


async def test_the_agent_runs_in_a_new_sandbox():
    inside = memory_host()
    harness = harness_for(inside)
    session = await harness.session()
    assert session.switched_host is inside
    assert session.agent.env == {"SANDBOX": "box-1"}
    assert harness.outputs == {"name": "box-1"}


async def test_old_state_is_migrated_and_its_sandbox_reused():
    harness = harness_for(memory_host(), StoredPlugState("box", 1, {"container": "old"}))
    await harness.session()
    assert harness.host.calls == []
    assert await harness.store.list() == [StoredPlugState("box", 2, {"name": "old", "sessions": 1})]


@pytest.mark.parametrize(("reason", "kept"), [("finished", False), ("failed", True)])
async def test_only_a_finished_run_deletes_the_sandbox(reason, kept):
    harness = harness_for(memory_host())
    await harness.teardown(TeardownInfo(reason))
    assert harness.host.calls[-1].argv[1] == ("create" if kept else "delete")
    assert bool(await harness.store.list()) is kept
