"""Calls a function that may block, with a time limit."""

import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import Context

from acpsim._intercept.block import abandon_blocks

_UNWINDING = 1.0  # seconds for a thread that is told to stop


class Stop(BaseException):
    """Raised in a thread that is over its time."""


def call_blocking(
    function: Callable[[], object], timeout: float, wake: Callable[[], object]
) -> Future[object] | None:
    """Its outcome, or None if it hung. `wake` then ends what it may be waiting for.

    It gets a thread of its own, so that it may start an event loop, and be left behind. The
    caller's loop stands still meanwhile, or a virtual clock would run on.
    """
    outcome: Future[object] = Future()

    def run() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:  # pytest.fail raises one
            if not outcome.done():
                outcome.set_exception(error)

    context = Context()
    thread = threading.Thread(target=context.run, args=[run], name="scenario", daemon=True)
    thread.start()
    try:
        return outcome if wait([outcome], timeout).done else None
    finally:
        if not outcome.done():
            # This stops a thread that spins or polls. One that is blocked for good costs nothing.
            ident = ctypes.c_ulong(thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(Stop))
            wake()
            thread.join(_UNWINDING)
            abandon_blocks(context)
