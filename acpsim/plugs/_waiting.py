"""How the tasks around one agent wait for each other."""

from collections.abc import Callable
from functools import partial

import anyio
from anyio.lowlevel import checkpoint

from acpsim._runtime import Changes, Loop

# How long a request's handler keeps its place in line: against any message, and against a cancel
# or an answer. The second only lets a handler that is not really waiting finish in order.
PATIENCE = 1.0
GRACE = 0.05

_TURNS = 100


class Conditions(Changes):
    """Wakes only the waiters whose condition holds: a dozen listen to every change of a relay."""

    def __init__(self, loop: Loop) -> None:
        super().__init__()
        self._loop = loop

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            event = anyio.Event()
            wake = partial(self._wake_if, condition, event)
            self._waiters[wake] = None
            try:
                await event.wait()
            finally:
                del self._waiters[wake]

    async def briefly_until(self, condition: Callable[[], object]) -> None:
        """Give up after a moment. Turns of the loop come first, as no load can cut those short."""
        for _ in range(_TURNS):
            if condition():
                return
            await checkpoint()
        with anyio.move_on_after(GRACE):
            await self.until(condition)

    def _wake_if(self, condition: Callable[[], object], event: anyio.Event) -> None:
        if not event.is_set() and condition():
            self._loop.call(event.set)
