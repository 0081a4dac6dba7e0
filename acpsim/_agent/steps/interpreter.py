"""Plays steps. Each step is the function of the same name, here or in the version's folder."""

from collections.abc import Callable, Iterable
from itertools import count
from typing import Any

from acpsim._agent.request import NoSession, Request
from acpsim._agent.scheduler import Group, Signal, Unwind, Work, forever
from acpsim._agent.steps.scope import Answered, Scope, StepFailed, ToolCall, given, text_block
from acpsim._agent.turns import CANCELLED
from acpsim._base.errors import INTERNAL_ERROR, RpcError
from acpsim._protocol.events import Role
from acpsim._rpc.messages import Json
from acpsim.steps import Step


def play(scope: Scope, steps: Iterable[Step]) -> Work[Any]:
    """Gives the last step's result, which is an RpcError if that was a call and it failed."""
    request = scope.request
    output = request.connection.output
    result = None
    for step in steps:
        if output.exit_code is not None:
            yield from forever()
        try:
            function = _STEPS.get(step.name) or request.version.steps[step.name]
            result = yield from function(scope, **step.args)
        except NoSession as error:
            result = scope.error = RpcError(INTERNAL_ERROR, str(error))
            yield from _report_failure(scope, step, scope.error)
        except StepFailed as failure:
            result = scope.error = failure.error
            if scope.tool:
                raise
            if step.name not in ("request", "ask"):  # their failures are there on the wire
                yield from _report_failure(scope, step, failure.error)
        else:
            if step.name in _CALLS:
                scope.result, scope.error = result, None
    return result


def answer_to_cancel(request: Request) -> Work[Any]:
    """The answer that a cancelled call gets. For a turn, a fault may play steps first."""
    if request.cancelled_with is CANCELLED:
        steps = request.connection.faults.wrap("on_cancel", lambda asking: [])
        try:
            yield from play(Scope(request), steps(bool(request.permissions)))
        except Answered as instead:
            return instead.answer
    return request.cancelled_with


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
    scope: Scope, text: str, chunk_size: int | None, delay: float, role: Role = "agent"
) -> Work[None]:
    request, text, block = scope.request, scope.fill(text), {"type": "text"}
    session, version = request.known_session or request.session, request.version
    message = version.update_message(session.id, version.chunk(role, block))
    for start in range(0, len(text) or 1, size := chunk_size or len(text) or 1):
        if delay:
            yield from sleep(scope, delay)
        block["text"] = text[start : start + size]
        if drained := request.connection.send_update(session, message, keep=scope.remembers):
            yield drained


def think(scope: Scope, text: str, chunk_size: int | None, delay: float) -> Work[None]:
    return say(scope, text, chunk_size, delay, "thought")


def tool(
    scope: Scope,
    title: str,
    kind: str,
    name: str | None,
    ask: bool,
    status: str,
    do: tuple[Step, ...],
    output: str | None,
    fields: Json,
) -> Work[bool]:
    title, fields = scope.fill(title), scope.with_paths(fields)
    call = ToolCall(
        fields.pop("toolCallId", None) or scope.new_call_id(), fields.get("content", [])
    )
    raw_output = fields.pop("rawOutput", None)
    described = given(kind=kind, name=name) | fields
    inner, version = scope.branch(tool=call), scope.request.version

    def advance(status: str, text: str | None = None, **more: Any) -> None:
        content = None if text is None else [*call.content, _text_content(text)]
        changes = given(toolCallId=call.id, status=status, content=content, **more)
        scope.update(version.tool_call(changes))

    opening = {"toolCallId": call.id, "title": title, "status": "pending", **described}
    scope.update(version.tool_call(opening, first=True))
    try:
        yield from scope.flushed()
        if ask:
            yield from version.steps["ask"](inner.branch(fills=False), title, None, described)
        if status != "pending":
            advance("in_progress")
        yield from play(inner, do)
        text = None if output is None else inner.fill(output)
    except StepFailed as failure:
        status, text, inner.error = "failed", failure.error.message, failure.error
    except Unwind:
        advance("failed")
        raise
    scope.result, scope.error = inner.result, inner.error
    raw_output = call.raw_output if raw_output is None else raw_output
    if status in ("completed", "failed") or text is not None or raw_output is not None:
        advance(status, text, rawOutput=raw_output)
    yield from scope.flushed()
    return status != "failed"


def sleep(scope: Scope, seconds: float) -> Work[None]:
    yield scope.request.connection.scheduler.timer(seconds)


def wait(scope: Scope, gate: str) -> Work[None]:
    connection = scope.request.connection
    if gate not in connection.monitor.open_gates:
        yield connection.gates.setdefault(gate, Signal())


def hang(scope: Scope) -> Work[None]:
    return forever()


def parallel(scope: Scope, branches: tuple[tuple[Step, ...], ...]) -> Work[list[Any]]:
    group = Group(scope.request.connection.scheduler)
    started = []
    for steps in branches:
        if not group.unwound.is_set:
            started.append(group.start(play(scope.branch(), steps)))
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
    raise Answered({"stopReason": reason, **fields})


def fail(scope: Scope, message: str, code: int, data: Any) -> Work[None]:
    raise Answered(RpcError(code, scope.fill(message), data))


def crash(scope: Scope, code: int) -> Work[None]:
    scope.request.connection.output.exit(code)
    return forever()


def stderr(scope: Scope, text: str) -> Work[None]:
    return scope.request.connection.output.write_stderr(scope.fill(text))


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


def _text_content(text: str) -> Json:
    return {"type": "content", "content": text_block(text)}


def _report_failure(scope: Scope, step: Step, error: RpcError) -> Work[None]:
    """A step outside any tool call fails one of its own, so that the client is told why."""
    if not scope.request.has_session:
        return scope.request.connection.output.write_stderr(
            f"acpsim: {step.name}: {error.message}\n"
        )
    call = {"toolCallId": scope.new_call_id(), "title": step.name, "status": "failed"}
    content = [_text_content(error.message)]
    scope.update(scope.request.version.tool_call({**call, "content": content}, first=True))
    return scope.flushed()


_CALLS = ("ask", "read_file", "write_file", "run", "elicit", "request")
_OWN: tuple[Callable[..., Work[Any]], ...] = (
    *(say, think, tool, sleep, wait, hang, parallel, repeat),
    *(await_permissions, regardless, by_version),
    *(stop, fail, crash, stderr, raw, close_stdout, pause_stdin),
)
_STEPS = {step.__name__: step for step in _OWN}
