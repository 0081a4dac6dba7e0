"""Background work, and the errors that it must hand to the test."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from inspect import isawaitable
from typing import Any

import anyio
from anyio.abc import TaskGroup

from acpsim._base.errors import raise_first
from acpsim._base.runtime import Cancel, Changes, current_loop


async def settled(value: Any) -> Any:
    """What a function gave, whether it is sync or async."""
    return await value if isawaitable(value) else value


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


def is_interruption(error: BaseException) -> bool:
    """Whether a task is being stopped, so that `error` must be raised again."""
    return isinstance(error, anyio.get_cancelled_exc_class() | GeneratorExit)


class Tasks:
    """Detached tasks. A task group would tie their owner to one task and one event loop."""

    def __init__(self) -> None:
        self.changes = Changes()
        self._running: set[Cancel] = set()
        self._errors: list[BaseException] = []
        self._raised = 0

    def start(
        self,
        work: Callable[[], Awaitable[object]],
        on_error: Callable[[BaseException], object] | None = None,
    ) -> Cancel:
        """Run `work` on the current loop. Its error goes to `on_error`, or else to `report`.

        Any thread may cancel it. It begins even if it is cancelled first, so its clean-up runs.
        """
        loop, scope = current_loop(), anyio.CancelScope()
        cancel = partial(loop.call, scope.cancel)

        async def scoped() -> None:
            try:
                with scope:
                    await work()
            except BaseException as error:  # pytest.fail raises one
                if is_interruption(error):
                    raise
                (on_error or self.report)(error)
            finally:
                self._running.discard(cancel)
                self.changes.announce()

        self._running.add(cancel)
        loop.start(scoped, lambda _, error: self.report(error) if error else None)
        return cancel

    def idle(self) -> bool:
        return not self._running

    def cancel(self) -> None:
        for cancel in list(self._running):
            cancel()

    async def stop(self) -> None:
        """Cancel every task, and wait until all have ended."""
        while stopping := set(self._running):
            self.cancel()
            await self.changes.until(partial(stopping.isdisjoint, self._running))

    async def within(self, seconds: float, condition: Callable[[], object]) -> bool:
        """Wait for `condition`, but no longer than `seconds`, and say whether it holds."""
        with anyio.move_on_after(seconds):
            await self.changes.until(condition)
        return bool(condition())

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
