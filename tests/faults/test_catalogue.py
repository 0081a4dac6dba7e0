"""What holds for every fault."""

import json
import subprocess
from itertools import combinations
from pathlib import Path

import anyio
import pytest

from acpsim import (
    AcpsimError,
    InputError,
    fake_agent,
    fake_client,
    faults,
    memory_host,
    virtual_time,
)
from acpsim.steps import ask, hang, say
from tests.wire import ACPSIM, SESSION, SPEC, connect, said

REPLY = "héllo 🌍"
SCRIPT = {"go": say(REPLY, chunk_size=4), "stay": [ask("Stay?"), hang()]}


@pytest.fixture
def run(anyio_backend):
    backend, options = virtual_time(anyio_backend)
    return lambda *call: anyio.run(*call, backend=backend, backend_options=options)


async def reach_every_fault(process):
    """Log in, open and load a session, get a reply, and cancel a turn that waits for the user."""
    asked, outcomes = anyio.Event(), []

    async def permit(request):
        if len(outcomes) == 1:
            asked.set()
            await anyio.sleep_forever()
        return "allow"

    async def cancel():
        await asked.wait()
        await session.cancel()

    async def attempt(text):
        try:
            reply = await session.prompt(text)
            outcomes.append(reply.text if reply.stop_reason == "end_turn" else reply.stop_reason)
        except AcpsimError as error:
            outcomes.append(error)

    async with fake_client(process, memory_host(), permit, auth=True) as client:
        await client.new_session("/project")
        session = await client.load_session(SESSION, "/project")
        await attempt("go")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(cancel)
            await attempt("stay")
            tasks.cancel_scope.cancel()
        return outcomes, client.transcript.violations + client.transcript.warnings


def test_there_are_39_with_different_names():
    assert len({fault.name for fault in faults.ALL}) == len(faults.ALL) == 39
    assert all(getattr(faults, f.name.replace("-", "_"))() == f for f in faults.ALL)


@pytest.mark.parametrize("fault", faults.ALL, ids=lambda fault: fault.name)
def test_it_fires_breaks_only_its_rule_and_the_fake_client_reaches_its_outcome(run, fault):
    agent = fake_agent(script=SCRIPT, faults=[fault])

    async def scenario():
        return await reach_every_fault(await agent.spawn(SPEC))

    (first, second), found_by_client = run(scenario)

    assert agent.fired == [fault.name]
    expected = {(fault.rule, "agent")} if fault.rule else set()
    assert not (fault.legality == "legal" and fault.rule)
    found_by_agent = agent.transcript.violations + agent.transcript.warnings
    assert {(found.rule, found.side) for found in found_by_agent} == expected
    assert {found.side for found in found_by_client} <= {"agent" for _ in expected}
    if fault.outcome == "error":
        assert isinstance(first, AcpsimError)
    else:
        assert first == ("" if fault.name == "empty-turn" else REPLY)
    if fault.outcome == "reply":
        assert second == "cancelled"


@pytest.mark.slow
@pytest.mark.parametrize("fault", faults.ALL, ids=lambda fault: fault.name)
def test_over_stdio_it_does_the_same(fault, tmp_path):
    script = {"go": [{"say": {"text": REPLY, "chunkSize": 4}}], "stay": [{"ask": "Stay?"}, "hang"]}
    short = (
        {"seconds": 0.2}
        if "seconds" in faults.__dict__[fault.name.replace("-", "_")].__annotations__
        else {}
    )
    rules = [{"when": when, "do": do} for when, do in script.items()]
    path = tmp_path / "agent.json"
    path.write_text(json.dumps({"script": rules, "faults": [{fault.name: short}]}))

    async def both():
        real = await reach_every_fault(await anyio.open_process([*ACPSIM, "agent", path]))
        return real, await reach_every_fault(await fake_agent(script=path).spawn(SPEC))

    real, memory = (
        ([o if isinstance(o, str) else type(o) for o in outcomes], {f.rule for f in found})
        for outcomes, found in anyio.run(both)
    )
    assert real == memory


@pytest.mark.slow
def test_any_two_are_refused_or_work_together(run):
    small = {"burst": faults.burst(5), "load-replay": faults.load_replay(2)}

    async def each_pair():
        refused = set()
        for pair in combinations([small.get(f.name, f) for f in faults.ALL], 2):
            try:
                agent = fake_agent(script=SCRIPT, faults=pair)
            except InputError:
                refused.add(frozenset(fault.name for fault in pair))
                continue
            (first, _), _ = await reach_every_fault(await agent.spawn(SPEC))
            assert agent.client_violations == [], pair
            if {fault.outcome for fault in pair} == {"reply"}:
                assert (first, set(agent.fired)) == (REPLY, {fault.name for fault in pair}), pair
        return refused

    rivals = [
        ("trickle", "coalesce"),
        ("id-collision", "string-ids", "id-reuse"),
        ("hold-permission", "ignore-cancel", "cancel-as-end-turn"),
        ("empty-turn", "error-data", "eof-before-exit", "exit-at"),
    ]
    assert run(each_pair) == {frozenset(p) for group in rivals for p in combinations(group, 2)}


def test_conflicts_are_refused_unless_their_spawns_differ():
    with pytest.raises(InputError, match="string-ids and id-reuse conflict: both set ids"):
        fake_agent(faults=["string-ids", faults.id_reuse(spawns=[2])])
    fake_agent(faults=[faults.string_ids(spawns=[1]), faults.id_reuse(spawns=[2])])


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: faults.big_frame(sise=1), "did you mean 'size'"),
        (lambda: faults.big_frame(size=0), ">= 1"),
        (lambda: faults.crlf(spawns=1), "as .1. does"),
        (lambda: faults.exit_at(start=True, after=2), "takes one of"),
        (lambda: faults.Fault("mine", "lawful", ""), "lawful"),
        (lambda: fake_agent(faults=[faults.crlf]), r"call it: crlf\(\)"),
    ],
)
def test_misuse(make, advice):
    with pytest.raises(InputError, match=advice):
        make()


@pytest.mark.anyio
async def test_a_users_own_fault_for_one_spawn_that_needs_a_capability():
    hooks = {"session/prompt": {"before": "Hm. "}}
    own = faults.Fault("mumble", "legal", "", needs=["terminal"], hooks=hooks, spawns=[2, 3])
    agent, heard = fake_agent(faults=[own], session_id=SESSION), []
    for terminal in (True, False, True):
        assert agent.fired == []
        heard.append(said(await (await connect(agent, {"terminal": terminal})).prompt("x")))
    assert (heard, agent.fired) == ([["x"], ["x"], ["Hm. ", "x"]], ["mumble"])


def test_the_command_lists_them_and_the_docs_hold_its_table():
    def listing(*flags):
        return subprocess.check_output([*ACPSIM, "faults", *flags], text=True)

    names = [fault.name for fault in faults.catalogue()]
    assert set(names) <= set(listing().split())
    assert [fault["name"] for fault in json.loads(listing("--json"))["faults"]] == names
    assert listing("--markdown") in (Path(__file__).parents[2] / "docs/faults.md").read_text()
