"""Runs users' functions: plain ones inline, and async ones in a task of their own.

A coroutine is never stepped inline, where a cancel scope in it would corrupt the client's.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from acpsim._agent.connection import Connection, Task
from acpsim._agent.request import Request
from acpsim._agent.scheduler import Group, Signal, Unwind, Work, forever
from acpsim._agent.script.rules import Answer, read_answer
from acpsim._agent.steps.interpreter import play
from acpsim._agent.steps.scope import Answered, Scope
from acpsim._agent.store import Session
from acpsim._base.errors import AcpsimError, InputError, RpcError
from acpsim._base.match import Series
from acpsim._rpc.messages import Json
from acpsim.steps import Step, Steps, _flatten

# A handler whose turn has ended is being cancelled, but perhaps from another thread.
_TIME_FOR_A_CANCEL = 0.1


class LiveTurn:
    """The `Turn` that a script's function is given."""

    def __init__(self, scope: Scope) -> None:
        request = self.request = scope.request
        self._scope = scope
        self.text: str = request.text
        self.blocks: list[Json] = request.blocks
        self.params: Any = request.params
        self.match: Any = request.match
        self.number: int = request.number
        self.task = Task()
        self.group = Group(request.connection.scheduler)

    @property
    def session(self) -> Session:
        return self.request.session

    async def do(self, *steps: Steps) -> Any:
        import anyio.lowlevel

        connection, flat = self.request.connection, _flatten(steps)
        await anyio.lowlevel.checkpoint()
        with connection.child.lock:
            is_live = self.task in connection.tasks and connection.child.returncode is None
            done = self.group.start(self._play(flat)) if is_live else None
        if done is None:
            await anyio.sleep(_TIME_FOR_A_CANCEL)
            raise AcpsimError("turn.do was called after its handler had ended")
        try:
            connection.child.wake()
            await connection.child.changes.until(lambda: done.is_set)
        finally:
            if not done.is_set:
                with connection.child.lock:
                    self.group.cancel(done)
                connection.child.wake()
        if isinstance(done.value, RpcError):
            raise done.value
        return done.value

    def _play(self, steps: tuple[Step, ...]) -> Work[Any]:
        self.task.idle += 1
        try:
            return (yield from play(self._scope, steps))
        finally:
            self.task.idle -= 1


def play_answer(scope: Scope, answer: Answer) -> Work[Any]:
    return play(scope, answer) if isinstance(answer, tuple) else _play_function(scope, answer)


def call_user_method(request: Request, function: Callable[..., Any] | None) -> Work[Any]:
    if function is None:
        return {}
    from acpsim._rpc.methods import Later, call_method

    result = call_method(function, request.params)
    if isinstance(result, Later):
        result = yield from _in_task(
            request.connection, result, Task(), Group(request.connection.scheduler)
        )
    return result


def _play_function(scope: Scope, function: Any) -> Work[None]:
    from inspect import isawaitable, iscoroutinefunction

    scope = scope.branch(fills=False)
    turn, connection = LiveTurn(scope), scope.request.connection
    try:
        if iscoroutinefunction(function):  # its coroutine is made only when its task begins
            answer = yield from _in_task(connection, lambda: function(turn), turn.task, turn.group)
        elif isawaitable(answer := function(turn)):
            begun = answer
            answer = yield from _in_task(connection, lambda: begun, turn.task, turn.group)
    except RpcError as error:
        raise Answered(error) from None
    if isinstance(answer, Series):
        raise InputError("a function cannot return a sequence; put the function in one")
    yield from play_answer(scope, read_answer(answer))


def _in_task(
    connection: Connection, begin: Callable[[], Awaitable[Any]], task: Task, group: Group
) -> Work[Any]:
    """Await `begin()`. The steps that it plays meanwhile are in `group`."""
    if connection.output.exit_code is not None:
        yield from forever()
    finished = Signal()

    def done(result: Any, error: BaseException | None) -> None:
        with connection.child.lock:
            finished.set((result, error))
        connection.child.wake()

    connection.tasks[task] = None
    task.cancel = cancel = connection.child.loop.start(begin, done)
    try:
        result, error = yield from group.wait(finished)
    except Unwind:
        del connection.tasks[task]
        cancel()
        group.cancel()
        connection.scheduler.start(_watch_clean_up(finished))
        raise
    del connection.tasks[task]
    group.cancel()
    if error:
        raise error
    return result


def _watch_clean_up(finished: Signal) -> Work[None]:
    """An error in the clean-up of a cancelled function is a bug like any other."""
    yield finished
    _, error = finished.value
    if error and not isinstance(error, RpcError):
        raise error
