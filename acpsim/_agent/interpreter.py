"""Plays steps. Each step is the function of the same name, here or among the client calls."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import Any

from acpsim._agent import client_calls
from acpsim._agent.client_calls import given, new_call_id, require, with_paths
from acpsim._agent.context import Answered, NoSession, Scope, StepFailed, ToolCall, text_block
from acpsim._agent.scheduler import Group, Signal, Unwind, Work, forever
from acpsim._base.errors import INTERNAL_ERROR, RpcError
from acpsim._rpc.messages import Json
from acpsim.steps import Step


def play(scope: Scope, steps: Iterable[Step]) -> Work[Any]:
    """Gives the last step's result, which is an RpcError if that was a call and it failed."""
    output = scope.context.link.output
    result = None
    for step in steps:
        if output.exit_code is not None:
            yield from forever()
        try:
            result = yield from _STEPS[step.name](scope, **step.args)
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


def say(
    scope: Scope, text: str, chunk_size: int | None, delay: float, kind: str = "agent_message_chunk"
) -> Work[None]:
    text = scope.fill(text)
    for part in _pieces(text, chunk_size) if chunk_size and text else (text,):
        if delay:
            yield from sleep(scope, delay)
        if drained := scope.update(
            {"sessionUpdate": kind, "content": {"type": "text", "text": part}}
        ):
            yield drained


def think(scope: Scope, text: str, chunk_size: int | None, delay: float) -> Work[None]:
    return say(scope, text, chunk_size, delay, "agent_thought_chunk")


def plan(scope: Scope, entries: list[Json]) -> Work[None]:
    filled = [
        {**entry, "content": scope.fill(text)}
        if isinstance(text := entry.get("content"), str)
        else entry
        for entry in entries
    ]
    return update(scope, {"sessionUpdate": "plan", "entries": filled})


def update(scope: Scope, update: Json) -> Work[None]:
    session = scope.context.session
    require(scope, "session/update", {"sessionId": session.id, "update": update})
    kind = update["sessionUpdate"]
    if kind == "current_mode_update" and isinstance(update.get("currentModeId"), str):
        session.mode = update["currentModeId"]
    elif kind == "session_info_update" and isinstance(update.get("title", 0), str | None):
        session.title = update["title"]
    elif kind == "config_option_update" and isinstance(update.get("configOptions"), list):
        named = (o for o in update["configOptions"] if isinstance(o, dict) and "id" in o)
        session.config |= {str(option["id"]): option.get("currentValue") for option in named}
    scope.context.link.shared.store.save(session)
    scope.update(update)
    yield from scope.flushed()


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
    title, fields = scope.fill(title), with_paths(scope, fields)
    call = ToolCall(fields.pop("toolCallId", None) or new_call_id(scope), fields.get("content", []))
    raw_output = fields.pop("rawOutput", None)
    described = given(kind=kind, name=name) | fields
    inner = scope.branch(tool=call)

    def advance(status: str, text: str | None = None, **more: Any) -> None:
        content = None if text is None else [*call.content, _text_content(text)]
        ids = {"sessionUpdate": "tool_call_update", "toolCallId": call.id}
        scope.update(ids | given(status=status, content=content, **more))

    ids = {"sessionUpdate": "tool_call", "toolCallId": call.id, "title": title}
    scope.update({**ids, "status": "pending", **described})
    try:
        yield from scope.flushed()
        if ask:
            yield from client_calls.ask(inner.branch(fills=False), title, None, described)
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
    yield scope.context.link.scheduler.timer(seconds)


def wait(scope: Scope, gate: str) -> Work[None]:
    link = scope.context.link
    if gate not in link.shared.open_gates:
        yield link.gates.setdefault(gate, Signal())


def hang(scope: Scope) -> Work[None]:
    return forever()


def parallel(scope: Scope, branches: tuple[tuple[Step, ...], ...]) -> Work[list[Any]]:
    group = Group(scope.context.link.scheduler)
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
        if times is None and scope.context.link.input_ended:
            yield from forever()  # the cancel that would end it can no longer come
        yield None
    return result


def stop(scope: Scope, reason: str, fields: Json) -> Work[None]:
    raise Answered({"stopReason": reason, **fields})


def fail(scope: Scope, message: str, code: int, data: Any) -> Work[None]:
    raise Answered(RpcError(code, scope.fill(message), data))


def crash(scope: Scope, code: int) -> Work[None]:
    scope.context.link.output.exit_when_flushed(code)
    return forever()


def stderr(scope: Scope, text: str) -> Work[None]:
    return scope.context.link.output.write_stderr(scope.fill(text))


def raw(scope: Scope, data: bytes | str) -> Work[None]:
    if isinstance(data, str):
        data = scope.fill(data).encode("utf-8", "backslashreplace")
    scope.context.link.output.send_raw(data)
    return scope.flushed()


def close_stdout(scope: Scope) -> Work[None]:
    return scope.context.link.output.close_stdout()


def pause_stdin(scope: Scope, seconds: float) -> Work[None]:
    link = scope.context.link

    def pause() -> Work[None]:
        link.input_pauses += 1
        yield link.scheduler.timer(seconds)
        link.input_pauses -= 1

    link.scheduler.start(pause())
    yield from ()


def _pieces(text: str, size: int) -> Iterator[str]:
    return (text[start : start + size] for start in range(0, len(text), size))


def _text_content(text: str) -> Json:
    return {"type": "content", "content": text_block(text)}


def _report_failure(scope: Scope, step: Step, error: RpcError) -> Work[None]:
    """A step outside any tool call fails one of its own, so that the client is told why."""
    if not scope.context.has_session:
        return scope.context.link.output.write_stderr(f"acpsim: {step.name}: {error.message}\n")
    ids = {"sessionUpdate": "tool_call", "toolCallId": new_call_id(scope), "title": step.name}
    scope.update({**ids, "status": "failed", "content": [_text_content(error.message)]})
    return scope.flushed()


_CALLS = ("ask", "read_file", "write_file", "run", "elicit", "request")
_OWN: tuple[Callable[..., Work[Any]], ...] = (
    *(say, think, plan, update, tool, sleep, wait, hang, parallel, repeat),
    *(stop, fail, crash, stderr, raw, close_stdout, pause_stdin, client_calls.notify),
)
_STEPS = {step.__name__: step for step in _OWN} | {n: getattr(client_calls, n) for n in _CALLS}
