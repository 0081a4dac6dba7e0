"""Runs a user's scenario once, against a new agent with some faults added."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeAlias

import anyio
import anyio.lowlevel

from acpsim import _registry
from acpsim._agent.agent import FakeAgent, supervisor_of
from acpsim._base.errors import InputError
from acpsim._base.runtime import is_being_cancelled
from acpsim._fault import Fault

Scenario: TypeAlias = Callable[[FakeAgent], Awaitable[object]]
MakeAgent: TypeAlias = Callable[[], FakeAgent]


async def run_trial(
    scenario: Scenario, make_agent: MakeAgent, faults: Sequence[Fault], timeout: float
) -> tuple[FakeAgent, BaseException | None]:
    """The agent, closed, and what the scenario failed with. A hang is a TimeoutError."""
    agent = make_agent() if callable(make_agent) else None
    if not isinstance(agent, FakeAgent) or agent.specs:
        raise InputError("agent= makes a new agent for each run: lambda: fake_agent(…)")
    supervisor_of(agent).add_faults(faults)
    error = await _outcome(scenario, agent, timeout)
    try:
        agent.close()
    except BaseException as bug:  # a script's error is the cause of whatever the client then saw
        error = bug
    if _registry.agents and agent in _registry.agents:
        _registry.agents.remove(agent)
    return agent, error


def time_limit(timeout: float | None) -> float:
    """A virtual clock can afford to wait out long back-offs."""
    from acpsim._base.virtual_time import clock_is_virtual

    return timeout if timeout is not None else 600 if clock_is_virtual() else 5


def show_in_report(agent: FakeAgent) -> None:
    """Have pytest show this trial's transcript, if the test fails."""
    if _registry.agents is not None:
        _registry.agents.append(agent)


async def _outcome(scenario: Scenario, agent: FakeAgent, timeout: float) -> BaseException | None:
    error: BaseException | None = None
    try:
        with anyio.move_on_after(timeout) as limit:
            await scenario(agent)
    except (KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except anyio.get_cancelled_exc_class() as cancelled:
        # On asyncio a client that cancels its own futures raises this too, and that is a failure.
        await anyio.lowlevel.checkpoint_if_cancelled()
        if is_being_cancelled():
            raise
        error = cancelled
    except BaseException as failure:  # pytest.fail raises one
        error = failure
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    if limit.cancel_called:
        return TimeoutError(f"it hung: the scenario was not over after timeout={timeout} s")
    return error
