"""What the tasks of an idle loop wait for, and whether anything outside it can still wake them."""

import gc
import linecache
import os
import sys
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from types import AsyncGeneratorType, FrameType
from typing import Any

_LIBRARIES = {"acpsim", "anyio", "asyncio", "trio", "contextlib", "_pytest", "pytest_asyncio"}
_THREAD_CALLS = {"run_sync_in_worker_thread", "to_thread_run_sync"}  # anyio's and trio's
_IDLE_WORKERS = {("concurrent.futures.thread", "_worker"), ("trio._core._thread_cache", "_work")}
_MOST_LISTED = 20


class Threads:
    """Tells the threads that may yet wake a loop from those that only happen to be there."""

    def __init__(self) -> None:
        # Daemons from before the loop belong to something else, until they are seen to move.
        self._bystanders = {thread: frame.f_code for thread, frame in _others() if thread.daemon}

    def working(self) -> str | None:
        for thread, frame in _others():
            if self._bystanders.get(thread) is not frame.f_code and not _is_parked(frame):
                return f"the thread {thread.name!r} was at {_line(frame)}"
        return None


def awaited_thread(coroutine: object, future: object = None) -> str | None:
    """Where a task waits for a thread, if it does. `future` is what asyncio has it wait on."""
    frames = list(_awaiting(coroutine))
    # asyncio ties an executor's future to its own with these.
    callbacks = (callback for callback, _ in getattr(future, "_callbacks", None) or ())
    if any(frame.f_code.co_name in _THREAD_CALLS for frame in frames) or any(
        getattr(callback, "__qualname__", "").startswith("_chain_future") for callback in callbacks
    ):
        return f"a task waited for a thread at {_line((_users(frames) or frames)[-1])}"
    return None


def describe_tasks(coroutines: Iterable[object]) -> list[str]:
    """For each task that runs the user's code, the last lines of that code on its stack."""
    stacks = (_users(_awaiting(coroutine))[-3:] for coroutine in coroutines)
    counts = Counter("\n    -> ".join(map(_line, stack)) for stack in stacks if stack)
    lines = [text if n == 1 else f"{text}  ({n} tasks)" for text, n in sorted(counts.items())]
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED:] = [f"and {len(lines) - _MOST_LISTED} more"]
    return lines


def _others() -> Iterator[tuple[threading.Thread, FrameType]]:
    frames, own = sys._current_frames(), threading.get_ident()
    return ((t, frames[t.ident]) for t in threading.enumerate() if t.ident in frames.keys() - {own})


def _is_parked(frame: FrameType) -> bool:
    """Whether only another thread can make this one go on."""
    place = frame.f_globals.get("__name__"), frame.f_code.co_name
    if place == ("threading", "wait"):
        return frame.f_locals.get("timeout") is None
    return place in _IDLE_WORKERS


def _awaiting(awaitable: Any) -> Iterator[FrameType]:
    while awaitable is not None:
        if type(awaitable).__name__.startswith("async_generator_"):  # it has no link of its own
            inside = gc.get_referents(awaitable)
            awaitable = next((g for g in inside if isinstance(g, AsyncGeneratorType)), None)
        kind = "ag" if isinstance(awaitable, AsyncGeneratorType) else "cr"
        if frame := getattr(awaitable, f"{kind}_frame", None):
            yield frame
        awaitable = getattr(awaitable, f"{kind}_await", None)


def _users(frames: Iterable[FrameType]) -> list[FrameType]:
    return [f for f in frames if f.f_globals.get("__name__", "").split(".")[0] not in _LIBRARIES]


def _line(frame: FrameType) -> str:
    path, number = frame.f_code.co_filename, frame.f_lineno or 0
    source = linecache.getline(path, number).strip()
    return f"{os.path.basename(path)}:{number} in {frame.f_code.co_name}: {source}"
