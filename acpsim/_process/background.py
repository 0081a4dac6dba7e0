"""Spawns and runs children on a thread of their own, for a client that has no event loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import Context
from functools import partial
from typing import Any

from acpsim._base.runtime import AsyncLoop, current_loop
from acpsim._process.bridge import Bridge
from acpsim._process.child import Child
from acpsim._process.memory import MemoryProcess
from acpsim._process.pumps import in_thread
from acpsim._process.spawn import AgentSpawnSpec, Spawn


class SeparateLoop(asyncio.SelectorEventLoop):
    """Takes no context from the thread that wakes it, which may tell anyio that trio runs."""

    def call_soon_threadsafe(  # type: ignore[override]
        self, callback: Any, *args: Any, context: Any = None
    ) -> Any:
        return super().call_soon_threadsafe(callback, *args, context=context or Context())


def start_loop() -> tuple[AsyncLoop, Callable[[], None]]:
    """An asyncio loop in a new thread, and the function that ends it."""
    made: Future[tuple[AsyncLoop, Callable[[], None]]] = Future()

    async def stay() -> None:
        loop, over = current_loop(), asyncio.Event()
        made.set_result((loop, partial(loop.call_soon, over.set)))
        await over.wait()

    def run() -> None:
        with asyncio.Runner(loop_factory=SeparateLoop) as runner:
            runner.run(stay())

    in_thread(Context().run, run)
    return made.result()


class Background:
    """Its children share one loop, as in memory. The thread lasts only while one of them lives."""

    def __init__(self, spawn: Spawn) -> None:
        self._spawn = spawn
        self._lock = threading.Lock()
        self._living = 0

    def start(self, spec: AgentSpawnSpec) -> Child:
        """Block until `spawn` has returned, or raise what it did."""
        started: Future[Child] = Future()

        def done(_: object, error: BaseException | None) -> None:
            if error and not started.done():
                started.set_exception(error)
            with self._lock:
                self._living -= 1
                if not self._living:
                    self._end_loop()

        with self._lock:
            if not self._living:
                self._loop, self._end_loop = start_loop()
            self._living += 1
        self._loop.call_soon(partial(self._loop.start, partial(self._live, spec, started), done))
        return started.result()

    async def _live(self, spec: AgentSpawnSpec, started: Future[Child]) -> None:
        process = await self._spawn(spec)
        if isinstance(process, MemoryProcess):
            started.set_result(child := process._child)
            await child.changes.until(lambda: child.returncode is not None)
        else:
            bridge = Bridge(process)
            started.set_result(bridge.child)
            await bridge.carry()
