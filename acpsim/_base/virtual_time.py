"""A clock that jumps to the next timer whenever every task waits."""

import asyncio
import math
import selectors
from collections.abc import Callable
from functools import partial
from typing import Any

from acpsim._base.errors import InputError, suggestion

_BACKENDS = ("asyncio", "trio")
_LONGEST_GRACE = 60


def virtual_time(backend: str = "asyncio", *, grace: float = 0) -> tuple[str, dict[str, Any]]:
    """anyio's `(backend, options)` pair for a loop whose clock jumps whenever every task waits.

    Only the loop's clock is virtual, not `time.monotonic` or `time.sleep`. It does not wait for
    real threads, processes or sockets, so a timeout around one expires at once. With `grace`, the
    loop must have been idle for that many real seconds before each jump.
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
    return backend, {"clock": MockClock(autojump_threshold=grace)}


def clock_is_virtual() -> bool:
    """Whether the running loop's clock jumps."""
    if loop := asyncio._get_running_loop():
        return isinstance(loop, VirtualLoop)
    import trio.testing

    clock = trio.lowlevel.current_clock()
    return isinstance(clock, trio.testing.MockClock) and clock.autojump_threshold < math.inf


class VirtualLoop(asyncio.SelectorEventLoop):
    """An asyncio loop whose clock starts at 0, and moves only by jumps."""

    _scheduled: list[asyncio.TimerHandle]  # asyncio's heap of timers

    def __init__(self, grace: float) -> None:
        self._now = 0.0
        super().__init__(_JumpingSelector(grace, self._next_timer, self._jump))

    def time(self) -> float:
        return self._now

    async def shutdown_default_executor(self, timeout: float | None = None) -> None:
        # The limit is meant for real threads. On this clock it would expire at once, and warn.
        await super().shutdown_default_executor()

    def _next_timer(self) -> float:
        return self._scheduled[0].when()

    def _jump(self, when: float) -> None:
        self._now = when
        # A timer is due if it is before now plus this, which rounding must not swallow.
        self._clock_resolution = math.ulp(when)


class _JumpingSelector(selectors.DefaultSelector):
    """Jumps where a loop would sleep until its next timer."""

    def __init__(
        self, grace: float, next_timer: Callable[[], float], jump: Callable[[float], None]
    ) -> None:
        super().__init__()
        self._grace = grace
        self._next_timer = next_timer
        self._jump = jump

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if not timeout:
            return super().select(timeout)
        when = self._next_timer()
        if when == math.inf:  # as anyio.sleep_forever sets
            return super().select(None)
        events = super().select(self._grace)
        if not events:
            self._jump(when)
        return events
