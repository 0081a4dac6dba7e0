"""Runs a user's scenario once, against a new agent with some faults added."""

import re
import warnings
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from inspect import isawaitable, iscoroutinefunction
from traceback import clear_frames
from typing import TypeAlias

import anyio
import anyio.lowlevel

from acpsim import _registry
from acpsim._agent.agent import FakeAgent, supervisor_of
from acpsim._agent.final_violations import final_violations
from acpsim._base.errors import InputError, Mismatch
from acpsim._base.runtime import is_being_cancelled
from acpsim._base.virtual_time import clock_is_virtual, early_jump
from acpsim._explore.blocking import call_blocking
from acpsim._fault import Fault

Scenario: TypeAlias = Callable[[FakeAgent], object]
MakeAgent: TypeAlias = Callable[[], FakeAgent]

_REAL_LIMIT = 5
_VIRTUAL_LIMIT = 600  # such a clock can afford to wait out long back-offs


@dataclass(frozen=True)
class Trials:
    scenario: Scenario
    make_agent: MakeAgent
    timeout: float | None
    judge: bool

    async def run(self, faults: Sequence[Fault]) -> tuple[FakeAgent, BaseException | None]:
        """The agent, closed, and what the scenario failed with. A hang is a TimeoutError."""
        agent = self.make_agent() if callable(self.make_agent) else None
        if not isinstance(agent, FakeAgent) or agent.specs:
            raise InputError("agent= makes a new agent for each run: lambda: fake_agent(…)")
        supervisor_of(agent).add_faults(faults)
        error = await self._outcome(agent)
        if self.judge and not error and (broken := final_violations(agent)):
            error = Mismatch("the client broke the protocol: " + "\n  ".join(map(str, broken[:20])))
        try:
            agent.close()
        except BaseException as bug:  # a script's error is the cause of whatever the client saw
            error = bug
        if _registry.agents and agent in _registry.agents:
            _registry.agents.remove(agent)
        return agent, error

    async def _outcome(self, agent: FakeAgent) -> BaseException | None:
        error: BaseException | None = None
        try:
            if isawaitable(result := self._call(agent)):
                await self._within_limit(result)
            else:
                await anyio.lowlevel.checkpoint()
        except (KeyboardInterrupt, SystemExit, GeneratorExit):
            raise
        except anyio.get_cancelled_exc_class() as cancelled:
            # On asyncio a client that cancels its own futures raises this too, which is a failure.
            await anyio.lowlevel.checkpoint_if_cancelled()
            if is_being_cancelled():
                raise
            error = cancelled
        except BaseException as failure:  # pytest.fail raises one
            error = failure
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        return error

    def _call(self, agent: FakeAgent) -> object:
        """Only by calling a plain function can we tell whether it blocks, or gives an awaitable."""
        if iscoroutinefunction(self.scenario):
            return self.scenario(agent)
        timeout = _REAL_LIMIT if self.timeout is None else self.timeout
        outcome = call_blocking(
            partial(self.scenario, agent), timeout, supervisor_of(agent).end_all
        )
        if outcome is None:
            raise _hung(timeout)
        if (error := outcome.exception()) and _missed_the_loop(error) and not agent.specs:
            # As `lambda agent: asyncio.gather(…)` does, whose coroutines are now never awaited.
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                clear_frames(error.__traceback__)
            return self.scenario(agent)
        return outcome.result()

    async def _within_limit(self, work: Awaitable[object]) -> None:
        default = _VIRTUAL_LIMIT if clock_is_virtual() else _REAL_LIMIT
        timeout = default if self.timeout is None else self.timeout
        early_jump.clear()
        limit = anyio.move_on_after(timeout)
        try:
            with limit:
                await work
        except Exception:
            if not limit.cancel_called:
                raise
        if limit.cancel_called:
            raise _hung(timeout, *early_jump)


def show_in_report(agent: FakeAgent) -> None:
    """Have pytest show this trial's transcript, if the test fails."""
    if _registry.agents is not None:
        _registry.agents.append(agent)


def _hung(timeout: float, *causes: str) -> TimeoutError:
    return TimeoutError(
        ". ".join([f"it hung: the scenario was not over after timeout={timeout} s", *causes])
    )


def _missed_the_loop(error: BaseException) -> bool:
    words = "no (running|current) event loop|asynchronous event loop|async context"
    return isinstance(error, RuntimeError) and bool(re.search(words, str(error)))
