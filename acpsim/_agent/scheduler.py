"""Runs generators side by side, in an order that no event loop has a say in.

A generator yields what it waits for: a Signal, a tuple of which any one will do, or None to let
the others have a turn.
"""

from __future__ import annotations

import heapq
from collections import deque
from collections.abc import Callable, Generator
from itertools import count
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
Work: TypeAlias = Generator["Signal | tuple[Signal, ...] | None", None, T]

# Turns in one run. Past them the event loop gets its turn, so that endless work cannot hold it.
_BUDGET = 1000
_ENDED = object()


class Unwind(Exception):
    """Ends steps early, and is no bug. Clean-up on its way out may write, but must not wait."""


class Cancelled(Unwind):
    pass


class Signal:
    """Something that happens once, perhaps with a value."""

    __slots__ = ("is_set", "value", "waiters")

    def __init__(self) -> None:
        self.is_set = False
        self.value: Any = None
        self.waiters: dict[Fiber, None] = {}

    def set(self, value: Any = None) -> None:
        if not self.is_set:
            self.is_set, self.value = True, value
            for fiber in list(self.waiters):
                fiber.wake()


class Fiber:
    """A generator that has been started."""

    __slots__ = ("_scheduler", "_signals", "_work", "ready")

    def __init__(self, scheduler: Scheduler, work: Work[None]) -> None:
        self._scheduler = scheduler
        self._work: Work[None] | None = work
        self._signals: tuple[Signal, ...] = ()
        self.ready = False

    def wake(self) -> None:
        self._stop_waiting()
        self.ready = True
        self._scheduler.ready.append(self)

    def cancel(self) -> None:
        """Raise Cancelled where the generator waits, and run its clean-up now."""
        self._stop_waiting()
        self.advance(Cancelled())

    def advance(self, error: Unwind | None = None) -> None:
        self.ready = False
        if self._work is not None:
            self.park(self._scheduler.step(self._work, error))

    def park(self, awaited: Any) -> None:
        if awaited is _ENDED:
            self._work = None
            return
        signals = (awaited,) if isinstance(awaited, Signal) else awaited
        if signals is None or any(signal.is_set for signal in signals):
            self.wake()
        else:
            self._signals = signals
            for signal in signals:
                signal.waiters[self] = None

    def _stop_waiting(self) -> None:
        for signal in self._signals:
            del signal.waiters[self]
        self._signals = ()


class Scheduler:
    def __init__(self, clock: Callable[[], float], on_bug: Callable[[BaseException], None]) -> None:
        self._clock = clock
        self._on_bug = on_bug
        self.ready: deque[Fiber] = deque()
        self.stopped = False
        self.timers: list[tuple[float, int, Signal]] = []
        self._timer_order = count()
        self._ringing_for: float | None = None

    def start(self, work: Work[None]) -> Fiber | None:
        """Run `work` now, up to its first wait. Most work has none, and needs no fiber."""
        if (awaited := self.step(work)) is _ENDED:
            return None
        fiber = Fiber(self, work)
        fiber.park(awaited)
        return fiber

    def step(self, work: Work[None], error: Unwind | None = None) -> Any:
        """Run `work` to its next wait, and give what it waits for."""
        if self.stopped:
            return _ENDED
        try:
            return work.throw(error) if error else next(work, _ENDED)
        except (StopIteration, Cancelled):
            pass
        except BaseException as bug:  # pytest.fail raises one
            self._on_bug(bug)
            if isinstance(bug, KeyboardInterrupt):
                raise
        return _ENDED

    def timer(self, seconds: float) -> Signal:
        # Work that a timer woke counts on from when that was due. So a late loop changes no order.
        start = self._clock() if self._ringing_for is None else self._ringing_for
        signal = Signal()
        heapq.heappush(self.timers, (start + seconds, next(self._timer_order), signal))
        return signal

    def run(self) -> None:
        """Advance whatever is ready or due."""
        for _ in range(_BUDGET):
            if self.ready:
                fiber = self.ready.popleft()
                if fiber.ready:
                    fiber.advance()
            elif not self._ring():
                break
        else:
            self._ring()  # endless work must not starve the timers either
        self._ringing_for = None

    def deadline(self) -> float | None:
        """When `run` will next have something to do."""
        if self.ready:
            return self._clock()
        while self.timers and not self.timers[0][2].waiters:
            heapq.heappop(self.timers)
        return self.timers[0][0] if self.timers else None

    def stop(self) -> None:
        self.stopped = True
        self.ready.clear()
        self.timers.clear()

    def _ring(self) -> bool:
        if not self.timers or self.timers[0][0] > self._clock():
            return False
        self._ringing_for, _, signal = heapq.heappop(self.timers)
        signal.set()
        return True


class Group:
    """Fibers that end together. `unwound` carries the Unwind that ended the first of them early."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._fibers: dict[Signal, Fiber] = {}
        self.unwound = Signal()

    def start(self, work: Work[Any]) -> Signal:
        """Returns a signal that is set to the result of `work`."""
        done = Signal()
        fiber = self._scheduler.start(self._watch(work, done))
        if fiber:
            self._fibers[done] = fiber
        return done

    def wait(self, done: Signal) -> Work[Any]:
        if not done.is_set and not self.unwound.is_set:
            yield (done, self.unwound)
        if self.unwound.is_set:
            raise self.unwound.value
        return done.value

    def cancel(self, done: Signal | None = None) -> None:
        """Cancel one fiber, or all."""
        for each in [done] if done else list(self._fibers):
            if fiber := self._fibers.pop(each, None):
                fiber.cancel()

    def _watch(self, work: Work[Any], done: Signal) -> Work[None]:
        try:
            done.set((yield from work))
        except Cancelled:
            pass
        except Unwind as unwind:
            self.unwound.set(unwind)
        self._fibers.pop(done, None)


def forever() -> Work[Any]:
    """Wait until cancelled."""
    yield Signal()
