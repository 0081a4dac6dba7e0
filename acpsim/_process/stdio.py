"""Runs a simulated child on this process's real stdio.

A daemon thread serves each descriptor with blocking calls. That works alike for pipes, sockets,
files and terminals, needs no event loop to be imported, and cannot hold up the exit.
"""

import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from acpsim._base.runtime import AsyncLoop, Cancel, Done, Loop, current_loop
from acpsim._process.child import Child
from acpsim._process.descriptors import read_some, wait_until_read, write_all
from acpsim._process.pipe import CAPACITY, Pipe

_ENDING_SIGNALS = [
    getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)
]

# A signal that the system hands to another thread does not wake this one, where its handler runs.
_SIGNAL_LATENCY = 0.05


class StdioLoop(Loop):
    """Runs the program on the thread that calls `serve`."""

    def __init__(self) -> None:
        super().__init__()
        self.now = time.monotonic
        # No SimpleQueue: before Python 3.13, its `get` can outwait a short timeout for ever.
        self._calls: deque[Callable[[], object]] = deque()
        self._asleep = threading.Lock()
        self._timers: dict[Callable[[], None], float] = {}
        self._async_loop: AsyncLoop | None = None
        self._writers = 2
        self._killed_by: int | None = None

    def call_soon(self, callback: Callable[[], object]) -> None:
        self._calls.append(callback)
        with suppress(RuntimeError):  # it is awake already
            self._asleep.release()

    def call_at(self, when: float, callback: Callable[[], None]) -> Cancel:
        self._timers[callback] = when
        return partial(self._timers.pop, callback, None)  # type: ignore[return-value]

    def start(self, work: Callable[[], Awaitable[Any]], done: Done) -> Cancel:
        loop = self._async_loop = self._async_loop or _start_async_loop()
        started: list[Cancel] = []
        loop.call_soon(lambda: started.append(loop.start(work, done)))
        return lambda: loop.call_soon(lambda: started[0]())

    def serve(self, child: Child) -> NoReturn:
        """Serve until the child has ended and its output is written, then end as it did."""
        sys.stdout.flush()
        stdout = os.dup(1)
        os.dup2(2, 1)  # a stray print must not corrupt the protocol
        if threading.current_thread() is threading.main_thread():
            for number in _ENDING_SIGNALS:
                if signal.getsignal(number) is not signal.SIG_IGN:
                    signal.signal(
                        number, lambda n, _: self.call_soon(partial(self._signal, child, n))
                    )
        child.run()
        _in_thread(_pump_input, child)
        _in_thread(self._pump_output, child, child.stdout, stdout)
        _in_thread(self._pump_output, child, child.stderr, os.dup(2))
        while self._writers and self._killed_by is None:
            self._run_once()
        code = -self._killed_by if self._killed_by else child.returncode or 0
        if code < 0:
            sys.stdout.flush()
            with suppress(OSError, ValueError):  # SIGKILL has no handler to reset
                signal.signal(-code, signal.SIG_DFL)
            signal.raise_signal(-code)
        sys.exit(code)

    def _run_once(self) -> None:
        timer = min(self._timers.copy().items(), key=lambda item: item[1], default=None)
        wait = min(max(0, timer[1] - self.now()), _SIGNAL_LATENCY) if timer else _SIGNAL_LATENCY
        if self._calls:
            self._calls.popleft()()
        else:
            self._asleep.acquire(timeout=wait)
        if timer and self._timers.get(timer[0], float("inf")) <= self.now():
            self._timers.pop(timer[0], None)
            timer[0]()

    def _signal(self, child: Child, number: int) -> None:
        child.signal(number)
        if child.returncode is not None:
            self._killed_by = number

    def _pump_output(self, child: Child, pipe: Pipe, descriptor: int) -> None:
        try:
            while child.changes.until_sync(lambda: pipe.buffer or pipe.writer_closed):
                with child.lock:
                    was_full = len(pipe.buffer) >= CAPACITY
                    data = pipe.read()
                if was_full:
                    child.wake()
                if not data:
                    break
                write_all(descriptor, data)
                if pipe.at_split:
                    wait_until_read(descriptor)
        except OSError:
            pipe.reader_closed = True
            child.wake()
        os.close(descriptor)
        child.changes.until_sync(lambda: child.returncode is not None)
        self.call_soon(self._writer_ended)

    def _writer_ended(self) -> None:
        self._writers -= 1


def _pump_input(child: Child) -> None:
    pipe = child.stdin
    while data := read_some(0):
        with child.lock:
            pipe.buffer += data
        child.wake()
        child.changes.until_sync(lambda: len(pipe.buffer) < CAPACITY)
    pipe.writer_closed = True
    child.wake()


def _in_thread(function: Callable[..., object], *args: object) -> None:
    threading.Thread(target=function, args=args, daemon=True).start()


def _start_async_loop() -> AsyncLoop:
    """An asyncio loop in a thread of its own, for users' async functions."""
    from queue import SimpleQueue

    import anyio

    made: SimpleQueue[AsyncLoop] = SimpleQueue()

    async def stay() -> None:
        made.put(current_loop())
        await anyio.sleep_forever()

    _in_thread(anyio.run, stay)
    return made.get()
