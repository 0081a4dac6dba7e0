"""The pytest plugin. It loads with every run of pytest, so it imports the rest only on use."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from acpsim import _registry

if TYPE_CHECKING:
    from acpsim._agent.agent import FakeAgent
    from acpsim._fault import Fault
    from acpsim._host.memory import MemoryHost
    from acpsim.conversations import SavedConversations

__all__ = ["acp_agent", "acp_conversations", "acp_fault", "acp_host"]

_AGENTS = pytest.StashKey[list["FakeAgent"]]()
_MARKERS = (
    "acp_allow(*rules): let the client break these rules against acp_agent",
    "acp_faults(*names, legality=None, exclude=()): narrow the faults of acp_fault",
    "acp_virtual_time(grace=0): run an async test on a clock that jumps when every task waits",
)


@pytest.fixture
def acp_agent(request: pytest.FixtureRequest) -> Iterator[FakeAgent]:
    """A default fake agent; `configure` changes it. A client's violation fails the test."""
    from acpsim._agent.agent import fake_agent
    from acpsim._pytest import agents as in_pytest

    allowed = in_pytest.allowed_rules(request.node)
    faults = [request.getfixturevalue("acp_fault")] if "acp_fault" in request.fixturenames else []
    agent = fake_agent(faults=faults)
    yield agent
    in_pytest.judge_client(agent, allowed)


@pytest.fixture
def acp_host(acp_agent: FakeAgent) -> MemoryHost:
    """A memory host that spawns `acp_agent`."""
    from acpsim._host.memory import memory_host

    return memory_host(spawn=acp_agent.spawn)


@pytest.fixture
def acp_fault(request: pytest.FixtureRequest) -> Fault:
    """Runs the test once for each fault, which `acp_agent` then has.

    A test that passes without any agent's having fired the fault is skipped.
    """
    fault: Fault = request.param
    return fault


@pytest.fixture
def acp_conversations(request: pytest.FixtureRequest) -> SavedConversations:
    """The conversations that are saved in the folder `conversations` beside the test file."""
    from acpsim.conversations import SavedConversations

    update = request.config.getoption("acp_update_conversations")
    return SavedConversations(request.path.parent / "conversations", update=update)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("acpsim")
    group.addoption(
        "--acp-agent",
        dest="acp_agent_command",
        metavar="COMMAND",
        help="run *.acp.yaml cases against this agent, and not their fake ones",
    )
    group.addoption(
        "--acp-update-conversations",
        action="store_true",
        help="capture saved conversations anew, and write them",
    )


def pytest_configure(config: pytest.Config) -> None:
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not file_path.name.endswith((".acp.yaml", ".acp.yml")):
        return None
    from acpsim.cases._pytest import collect

    return collect(file_path, parent)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "acp_fault" in metafunc.fixturenames:
        from acpsim._pytest import agents as in_pytest

        faults = in_pytest.chosen_faults(metafunc.definition)
        metafunc.parametrize("acp_fault", faults, indirect=True, ids=[f.name for f in faults])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    agents = item.stash.setdefault(_AGENTS, [])
    try:
        return (yield from _registering_in(agents))
    finally:
        agents.clear()  # pytest keeps its items to the end, and transcripts can be large


@pytest.hookimpl(wrapper=True, tryfirst=True)  # before anyio hides that a fixture is async
def pytest_fixture_setup(
    fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
) -> Generator[None, object, object]:
    if fixturedef.scope != "function":
        # What a wider fixture makes outlives the test that happened to need it first.
        return (yield from _registering_in(None))
    if marker := request.node.get_closest_marker("acp_virtual_time"):
        from acpsim._pytest import virtual_marker

        with virtual_marker.around_fixture(marker, fixturedef.func, request):
            return (yield)
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    with ExitStack() as stack:
        if marker := item.get_closest_marker("acp_virtual_time"):
            from acpsim._pytest import virtual_marker

            stack.enter_context(virtual_marker.around_test(marker, item))
        yield
    fault = getattr(item, "funcargs", {}).get("acp_fault")
    if fault and not any(fault.name in agent.fired for agent in item.stash[_AGENTS]):
        pytest.skip(f"the test never reached the fault {fault.name}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, None, None]:
    try:
        yield
    finally:
        if agents := item.stash.get(_AGENTS, None):
            from acpsim._pytest import agents as in_pytest

            in_pytest.close_all(agents, item)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and (agents := item.stash.get(_AGENTS, None)):
        from acpsim._pytest import agents as in_pytest

        report.sections += in_pytest.sections(agents)
    return report


def _registering_in(agents: list[Any] | None) -> Generator[None, object, object]:
    outer, _registry.agents = _registry.agents, agents
    try:
        return (yield)
    finally:
        _registry.agents = outer
