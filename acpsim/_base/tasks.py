"""Background work, and the errors that it must hand to the test."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

import anyio
from anyio.abc import TaskGroup

from acpsim._base.errors import raise_first
from acpsim._base.runtime import Cancel, Changes, current_loop


@asynccontextmanager
async def task_group() -> AsyncIterator[TaskGroup]:
    try:
        async with anyio.create_task_group() as tasks:
            yield tasks
        return
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        error = group.exceptions[0]
    raise error  # outside the handler, so that the group does not become its context


class Tasks:
    """Detached tasks. A task group would tie their owner to the task that opened it."""

    def __init__(self) -> None:
        self.loop = current_loop()
        self.changes = Changes()
        self._running: set[anyio.CancelScope] = set()
        self._errors: list[BaseException] = []
        self._raised = 0

    def start(self, work: Callable[[], Awaitable[object]]) -> Cancel:
        """Run `work`. It begins even if it is cancelled first, so its clean-up always runs."""
        scope = anyio.CancelScope()

        async def scoped() -> None:
            with scope:
                await work()

        self._running.add(scope)
        self.loop.start(scoped, partial(self._on_done, scope))
        return scope.cancel

    def idle(self) -> bool:
        return not self._running

    async def stop(self) -> None:
        """Cancel every task, and wait until all have ended."""
        while self._running:
            stopping = set(self._running)
            for scope in stopping:
                scope.cancel()
            await self.changes.until(partial(stopping.isdisjoint, self._running))

    def report(self, error: BaseException) -> None:
        """Keep an error for the test. A process raises its script's error from several places."""
        if not any(error is known for known in self._errors):
            self._errors.append(error)
            self.changes.announce()

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait on the test's behalf: an error of the background work is raised here."""
        await self.changes.until(lambda: self._raised < len(self._errors) or condition())
        self.raise_error()

    def raise_error(self) -> None:
        """Raise the oldest error that the test has not seen. Any others become notes on it."""
        if unseen := self._errors[self._raised :]:
            self._raised = len(self._errors)
            raise_first(unseen)

    def _on_done(self, scope: anyio.CancelScope, _: object, error: BaseException | None) -> None:
        self._running.discard(scope)
        if error is not None:
            self.report(error)
        self.changes.announce()
