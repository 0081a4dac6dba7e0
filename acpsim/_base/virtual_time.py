"""A clock that jumps to the next timer whenever every task waits."""

import asyncio
import math
import os
import selectors
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from acpsim._base.errors import InputError, suggestion
from acpsim._base.waiting import Threads, awaited_thread, describe_tasks

_BACKENDS = ("asyncio", "trio")
_LONGEST_GRACE = 60
_PATIENCE = 3.0  # real seconds for which nothing happens in a deadlock

_TRIO_IO_COUNTS = ("tasks_waiting_read", "tasks_waiting_write", "tasks_waiting")  # epoll, kqueue

# A note on the latest jump that real work had no chance against, for the failure that follows.
early_jump: deque[str] = deque(maxlen=1)


class Deadlock(BaseException):
    """No Exception, so that no client swallows it, and anyio's plugin unwinds the test."""


class FixtureDeadlock(Deadlock, Exception):
    """pytest loses track of a fixture that fails with anything but an Exception."""


def virtual_time(backend: str = "asyncio", *, grace: float = 0) -> tuple[str, dict[str, Any]]:
    """anyio's `(backend, options)` pair for a loop whose clock jumps whenever every task waits.

    Only the loop's clock is virtual, not `time.monotonic` or `time.sleep`. It does not wait for
    real threads, processes or sockets, so a timeout around one expires at once. With `grace`, the
    loop must have been idle for that many real seconds before each jump. If every task waits and
    nothing is left to wake one, the run fails after 3 real seconds.
    """
    if backend not in _BACKENDS:
        raise InputError(
            f"virtual_time: unknown backend {backend!r}{suggestion(backend, _BACKENDS)}"
        )
    if not isinstance(grace, int | float) or not 0 <= grace <= _LONGEST_GRACE:
        raise InputError(f"grace is real seconds from 0 to {_LONGEST_GRACE}, not {grace!r}")
    if backend == "asyncio":
        return backend, {"loop_factory": partial(VirtualLoop, grace)}
    try:
        from trio.testing import MockClock
    except ImportError:
        raise InputError("virtual_time('trio') needs trio: pip install trio") from None
    clock = MockClock(autojump_threshold=grace)
    _TrioWatch(clock)
    return backend, {"clock": clock}


def clock_is_virtual() -> bool:
    """Whether the running loop's clock jumps."""
    if loop := asyncio._get_running_loop():
        return isinstance(loop, VirtualLoop)
    import trio.testing

    clock = trio.lowlevel.current_clock()
    return isinstance(clock, trio.testing.MockClock) and clock.autojump_threshold < math.inf


class _Watch:
    """Looks at a loop whenever it is idle."""

    def __init__(self) -> None:
        self._threads = Threads()

    def tasks(self) -> list[tuple[object, object]]:
        """Each task's coroutine, and on asyncio the future that it waits on."""
        raise NotImplementedError

    def waits_for_io(self) -> bool:
        raise NotImplementedError

    def real_work(self) -> str | None:
        """Something outside the loop that may yet wake it."""
        if threading.active_count() > 1:
            awaited = (awaited_thread(*task) for task in self.tasks())
            if found := next(filter(None, awaited), None) or self._threads.working():
                return found
        return "the loop waited for a real socket, pipe or process" if self.waits_for_io() else None

    def before_jump(self, now: float, then: float) -> None:
        if work := self.real_work():
            early_jump.append(
                f"The virtual clock jumped from {now:g} to {then:g} s while {work}\n"
                "It does not wait for real work, so a timeout may have expired falsely. "
                "Give it grace=, the real seconds to wait before each jump."
            )

    def deadlock(self) -> Deadlock:
        head = "every task waits, and no timer, thread or socket is left to wake one:"
        in_fixture = os.getenv("PYTEST_CURRENT_TEST", "").endswith(("(setup)", "(teardown)"))
        kind = FixtureDeadlock if in_fixture else Deadlock
        return kind("\n  ".join([head, *describe_tasks(task for task, _ in self.tasks())]))


class VirtualLoop(asyncio.SelectorEventLoop):
    """An asyncio loop whose clock starts at 0, and moves only by jumps."""

    _scheduled: list[asyncio.TimerHandle]  # asyncio's heap of timers

    def __init__(self, grace: float) -> None:
        self._now = 0.0
        super().__init__(_JumpingSelector(self, grace))

    def time(self) -> float:
        return self._now

    async def shutdown_default_executor(self, timeout: float | None = None) -> None:
        # The limit is meant for real threads. On this clock it would expire at once, and warn.
        await super().shutdown_default_executor()

    def _jump(self, when: float) -> None:
        self._now = when
        # A timer is due if it is before now plus this, which rounding must not swallow.
        self._clock_resolution = math.ulp(when)


class _JumpingSelector(selectors.DefaultSelector, _Watch):
    """Jumps where a loop would sleep until its next timer."""

    def __init__(self, loop: VirtualLoop, grace: float) -> None:
        selectors.DefaultSelector.__init__(self)
        _Watch.__init__(self)
        self._loop = loop
        self._grace = grace

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout == 0:
            return super().select(0)
        when = self._loop._scheduled[0].when() if timeout else math.inf
        if when == math.inf:  # no timer, or that of anyio.sleep_forever
            events = super().select(max(_PATIENCE, self._grace))
            # A thread may have reported back, and ended, since we last looked.
            if not (events or self.real_work() or (events := super().select(0))):
                raise self.deadlock()
        elif not (events := super().select(self._grace)):
            self.before_jump(self._loop.time(), when)
            self._loop._jump(when)
        return events

    def tasks(self) -> list[tuple[object, object]]:
        tasks = asyncio.all_tasks(self._loop)
        return [(task.get_coro(), getattr(task, "_fut_waiter", None)) for task in tasks]

    def waits_for_io(self) -> bool:
        return len(self.get_map()) > 1  # the loop's own wake-up socket is always there


class _TrioWatch(_Watch):
    """Takes over the method that trio calls when it is idle, as MockClock has no subclasses."""

    def __init__(self, clock: Any) -> None:
        import trio

        super().__init__()
        self._lowlevel: Any = trio.lowlevel
        self._clock = clock
        self._jump: Callable[[], None] = clock._autojump
        self._idle_since: float | None = None
        clock._autojump = self._on_idle

    def before_task_step(self, task: object) -> None:
        """trio calls this, as we are an instrument."""
        self._idle_since = None

    def tasks(self) -> list[tuple[object, object]]:
        return [(task.coro, None) for task in self._family(self._lowlevel.current_root_task())]

    def waits_for_io(self) -> bool:
        io = self._lowlevel.current_statistics().io_statistics
        waiting: int = sum(getattr(io, name, 0) for name in _TRIO_IO_COUNTS)
        return waiting > 1  # trio's own wake-up socket is always there

    def _on_idle(self) -> None:
        seconds = self._lowlevel.current_statistics().seconds_to_next_deadline
        if seconds < math.inf:
            now = self._clock.current_time()
            self.before_jump(now, now + seconds)
            self._jump()
        elif self._idle_since is None:
            self._lowlevel.add_instrument(self)
            self._idle_since = time.monotonic()
        elif self.real_work():
            self._idle_since = time.monotonic()
        elif time.monotonic() - self._idle_since > _PATIENCE:
            self._idle_since = None
            self._interrupt(self.deadlock())
        if seconds == math.inf:
            time.sleep(0.0005)  # trio polls meanwhile

    def _interrupt(self, error: BaseException) -> None:
        """Raise it in the main task as trio raises KeyboardInterrupt, or else in a task below."""

        def fail() -> NoReturn:
            raise error

        main = self._lowlevel.current_root_task()._runner.main_task
        if task := next((task for task in self._family(main) if task._abort_func), None):
            task._attempt_abort(fail)

    def _family(self, task: Any) -> list[Any]:
        children = (child for nursery in task.child_nurseries for child in nursery.child_tasks)
        return [task, *(member for child in children for member in self._family(child))]
