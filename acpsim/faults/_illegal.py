"""Breaches, and the agent's death. A client must recover or fail clearly, and not hang."""

from acpsim._base.errors import InputError
from acpsim.faults import _making
from acpsim.faults._making import (
    Count,
    Parts,
    Seconds,
    Spawns,
    before,
    fault,
    wire,
)
from acpsim.steps import close_stdout, crash, raw, sleep, think, update


@fault("illegal", "a plain log line is on stdout", outcome="either", rule="not-json-rpc")
def stdout_noise(*, spawns: Spawns = None) -> Parts:
    return before(raw("INFO loading the model\n"))


@fault(
    "illegal",
    "a JSON scalar and a log object with the prompt's id are on stdout",
    outcome="either",
    rule="not-json-rpc",
)
def json_noise(*, spawns: Spawns = None) -> Parts:
    return before(raw('42\n{"level":"info","id":{{requestId}},"msg":"prompt received"}\n'))


@fault(
    "illegal",
    "a terminal title sequence is in front of the turn's first message",
    outcome="either",
    rule="not-json-rpc",
)
def escape_prefix(method: str = "session/prompt", *, spawns: Spawns = None) -> Parts:
    return before(raw(b"\x1b]0;agent\x07"), method=method)


@fault("illegal", "a response has an id never issued", outcome="either", rule="stray-response")
def stray_response(*, spawns: Spawns = None) -> Parts:
    return before(raw('{"jsonrpc":"2.0","id":987654321,"result":{}}\n'))


@fault("illegal", "a request is answered twice", outcome="either", rule="duplicate-response")
def duplicate_response(method: str = "session/new", *, spawns: Spawns = None) -> Parts:
    return wire(answer_twice=method)


@fault("illegal", "an update has null in a required field", outcome="either", rule="schema")
def invalid_field(*, spawns: Spawns = None) -> Parts:
    content = {"type": "text", "text": None}
    return before(update({"sessionUpdate": "agent_message_chunk", "content": content}))


@fault(
    "illegal",
    "the prompt stays unanswered after session/cancel",
    outcome="either",
    rule="unanswered-request",
)
def ignore_cancel(*, spawns: Spawns = None) -> Parts:
    return wire(on_cancel="ignore")


@fault(
    "illegal", "a cancelled turn ends with end_turn", outcome="either", rule="cancel-stop-reason"
)
def cancel_as_end_turn(*, spawns: Spawns = None) -> Parts:
    return wire(on_cancel="end_turn")


@fault("illegal", "stdout closes in mid-turn, and the process lives on a while", outcome="error")
def eof_before_exit(seconds: Seconds = 2, *, spawns: Spawns = None) -> Parts:
    return before(think("Working"), close_stdout(), sleep(seconds), crash(1))


@fault("illegal", "the process exits, by default in mid-turn", outcome="error")
def exit_at(
    start: bool = False,
    method: str | None = None,
    before: Count | None = None,
    after: Count | None = None,
    inside: Count | None = None,
    code: int = 1,
    *,
    spawns: Spawns = None,
) -> Parts:
    """Exit at `start`, on a `method`, or `before`, `after` or `inside` the n-th message.

    Messages count from 1, in both directions. With none of these, it exits in mid-turn.
    """
    numbered = {"before": before, "after": after, "inside": inside}
    points = [(moment, n, code) for moment, n in numbered.items() if n is not None]
    if start:
        points.append(("start", 0, code))
    if len(points) + (method is not None) > 1:
        raise InputError("exit-at takes one of start, method, before, after and inside")
    if points:
        return wire(exit_point=points[0])
    if method is not None:
        return _making.before(crash(code), method=method)
    return _making.before(think("Working"), crash(code))
