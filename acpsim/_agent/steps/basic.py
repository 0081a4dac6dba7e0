"""The steps that are the same in every version."""

from collections.abc import Callable
from itertools import count
from typing import Any

from acpsim._agent.scheduler import Group, Signal, Unwind, Work, forever
from acpsim._agent.steps.interpreter import play, react
from acpsim._agent.steps.scope import Answered, Scope
from acpsim._agent.turns import CANCELLED
from acpsim._base.errors import RpcError
from acpsim._protocol.events import Role
from acpsim._rpc.messages import Json
from acpsim.steps import Step


def await_permissions(scope: Scope) -> Work[None]:
    yield from scope.request.permissions


def regardless(scope: Scope, steps: tuple[Step, ...]) -> Work[None]:
    """A fault's trigger. The turn goes on even if the client answers it with `cancelled`."""
    try:
        yield from play(scope, steps)
    except Answered as early:
        if early.answer is not CANCELLED:
            raise


def by_version(scope: Scope, steps: dict[int, tuple[Step, ...]]) -> Work[Any]:
    return play(scope, steps[scope.request.version.dialect.version])


def say(
    scope: Scope,
    text: str,
    chunk_size: int | None,
    delay: float,
    message_id: str | None = None,
    _meta: Json | None = None,
    role: Role = "agent",
) -> Work[None]:
    request, text, block = scope.request, scope.fill(text), {"type": "text"}
    connection, version = request.connection, request.version
    session = request.known_session or request.session
    if message_id is not None or version.names_messages or connection.options.id_patterns.message:
        message_id = scope.message_id(role, message_id and scope.fill(message_id))
    chunk = version.chunk(role, block, message_id)
    if _meta is not None:
        chunk["_meta"] = scope.payload(_meta)
    message = version.update_message(session.id, chunk)
    request.said += len(text)
    for start in range(0, len(text) or 1, size := chunk_size or len(text) or 1):
        if delay:
            yield from sleep(scope, delay)
        block["text"] = text[start : start + size]
        if drained := connection.send_update(session, message, keep=scope.remembers):
            yield drained
    if scope.reactions and role == "agent":
        yield from react(scope, "after_say")


def think(scope: Scope, **args: Any) -> Work[None]:
    return say(scope, **args, role="thought")


def sleep(scope: Scope, seconds: float) -> Work[None]:
    yield scope.request.connection.scheduler.timer(seconds)


def wait(scope: Scope, gate: str) -> Work[None]:
    connection = scope.request.connection
    if gate not in connection.monitor.open_gates:
        connection.monitor.reached_gates.add(gate)
        yield connection.gates.setdefault(gate, Signal())


def hang(scope: Scope) -> Work[None]:
    return forever()


def parallel(scope: Scope, branches: tuple[tuple[Step, ...], ...]) -> Work[list[Any]]:
    group = Group(scope.request.connection.scheduler)
    started = []
    for steps in branches:
        if not group.unwound.is_set:
            started.append(group.start(play(scope.branch(alone=False), steps)))
    results = []
    try:
        for done in started:
            results.append((yield from group.wait(done)))
    except Unwind:
        group.cancel()
        raise
    return results


def repeat(scope: Scope, times: int | None, steps: tuple[Step, ...]) -> Work[Any]:
    result = None
    for _ in count() if times is None else range(times):
        result = yield from play(scope, steps)
        if times is None and scope.request.connection.input.ended:
            yield from forever()  # the cancel that would end it can no longer come
        yield None
    return result


def stop(scope: Scope, reason: str, fields: Json) -> Work[None]:
    raise Answered({"stopReason": reason, **scope.payload(fields)})


def fail(scope: Scope, message: str, code: int, data: Any) -> Work[None]:
    raise Answered(RpcError(code, scope.fill(message), scope.payload(data)))


def crash(scope: Scope, code: int) -> Work[None]:
    scope.request.connection.output.exit(code)
    return forever()


def stderr(scope: Scope, text: bytes | str) -> Work[None]:
    filled = scope.fill(text) if isinstance(text, str) else text
    return scope.request.connection.output.write_stderr(filled)


def raw(scope: Scope, data: bytes | str) -> Work[None]:
    if isinstance(data, str):
        data = scope.fill(data).encode("utf-8", "backslashreplace")
    scope.request.connection.send_raw(data)
    return scope.flushed()


def close_stdout(scope: Scope) -> Work[None]:
    return scope.request.connection.output.close_stdout()


def pause_stdin(scope: Scope, seconds: float) -> Work[None]:
    connection = scope.request.connection

    def pause() -> Work[None]:
        connection.input.pauses += 1
        yield connection.scheduler.timer(seconds)
        connection.input.pauses -= 1

    connection.scheduler.start(pause())
    yield from ()


_ALL: tuple[Callable[..., Work[Any]], ...] = (
    *(say, think, sleep, wait, hang, parallel, repeat),
    *(stop, fail, crash, stderr, raw, close_stdout, pause_stdin),
    *(await_permissions, regardless, by_version),
)
STEPS = {step.__name__: step for step in _ALL}
