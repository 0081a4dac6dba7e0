"""How the tasks around one agent wait for each other."""

from collections.abc import Callable

import anyio
from anyio.lowlevel import checkpoint

from acpsim._base.runtime import Changes

# How long a request's handler keeps its place in line: against any message, and against a cancel
# or an answer. The second only lets a handler that is not really waiting finish in order.
PATIENCE = 1.0
GRACE = 0.05

_TURNS = 100


async def briefly_until(changes: Changes, condition: Callable[[], object]) -> None:
    """Give up after a moment. Turns of the loop come first, as no load can cut those short."""
    for _ in range(_TURNS):
        if condition():
            return
        await checkpoint()
    with anyio.move_on_after(GRACE):
        await changes.until(condition)
