"""One message by itself: its direction, its kind and its schema."""

import re
from typing import Any

from acpsim._base.errors import suggestion
from acpsim._judge.facts import Answer, Call, Facts
from acpsim._protocol.dialect import fits
from acpsim._protocol.events import Handshake, Update, session_of
from acpsim._protocol.v1 import UPDATE_KEY
from acpsim._protocol.validation import examine, quote
from acpsim._rpc.messages import Json


def check_call(facts: Facts, call: Call, message: Json) -> None:
    """Judge a call's form, and fill in what that shows."""
    params = message.get("params")
    params = {} if params is None else params
    if type(params) is dict:
        call.params = params
        call.session = session_of(params)
    call.owed = "id" in message
    dialect = facts.connection.dialect
    method, acp = dialect.methods.get(call.method), f"ACP v{dialect.version}"
    if facts.foreign:
        return
    if method is None:
        is_known = call.method.startswith(("_", "$/")) or dialect.is_unstable(call.method)
        if not is_known and facts.first_time(call.side, call.method):
            hint = suggestion(call.method, dialect.methods)
            hint = hint if "did you mean" in hint else ""
            facts.report("unknown-method", call, f"{acp} has no such method{hint}", "method")
    elif method.side == call.side:
        facts.report("wrong-direction", call, f"the {call.side} handles this, and never sends it")
    elif method.notification == call.owed:
        if call.owed:
            facts.report("notification-with-id", call, "a notification must have no id", "id")
        else:
            facts.report("request-without-id", call, "a request must have an id", "id")
        call.owed = False
        facts.gaps.add(call.side)
    elif (kind := _update_kind(call)) and kind not in dialect.update_kinds():
        is_custom = kind.startswith("_") and fits(params, dialect.shape(method.params))
        if not is_custom and not dialect.is_unstable(kind) and facts.first_time("update", kind):
            field = f"params.update.{UPDATE_KEY}"
            facts.report("unknown-update", call, f"{acp} has no update {quote(kind)}", field)
    else:
        accepted, call.exact = _check(facts, call, params, method.params)
        if accepted is not None:
            call.params, call.sound = accepted, True


def check_result(facts: Facts, answer: Answer, result: Any) -> None:
    """Judge a result's form, and fill in what that shows."""
    call, dialect = answer.call, facts.connection.dialect
    method = dialect.methods.get(call.method)
    if isinstance(call.meaning, Handshake) and isinstance(answer.meaning, Handshake):
        version = answer.meaning.version
        facts.foreign = call.meaning.version == version not in (None, dialect.version)
        if facts.foreign:
            problem = f"both sides chose version {quote(version)}, so only JSON-RPC is judged"
            facts.report("other-version", answer, problem, "result.protocolVersion")
    if facts.foreign or call.ambiguous:
        return
    if method is None or method.result is None or method.side == call.side:
        answer.result = result if type(result) is dict else None
    elif result is None and fits({}, dialect.shape(method.result)):
        facts.report("null-result", answer, "the result is null; the schema asks for {}", "result")
        answer.result, answer.exact = {}, True
    else:
        answer.result, answer.exact = _check(facts, answer, result, method.result)


def _update_kind(call: Call) -> str | None:
    return call.meaning.kind if isinstance(call.meaning, Update) and call.session else None


def _check(facts: Facts, what: Call | Answer, value: Any, name: str) -> tuple[Any, bool]:
    """What a forgiving receiver makes of `value`, or None; and whether it fits as it is."""
    shape = facts.connection.dialect.shape(name)
    if fits(value, shape):
        return value, True
    fixed, problems = examine(value, shape, "params" if isinstance(what, Call) else "result")
    wrong = [problem for problem in problems if problem.weight != "unknown"]
    if wrong:
        refused = [problem for problem in wrong if problem.weight == "refused"]
        first = (refused or wrong)[0]
        more = f" (and {len(wrong) - 1} more)" if len(wrong) > 1 else ""
        facts.report("schema", what, f"{first}{more}", first.field)
        return None if refused else fixed, False
    if isinstance(what.meaning, Handshake) and what.side == "client" and what.meaning.version != 1:
        return fixed, True  # it may be meant for agents of several versions
    for problem in problems:
        if facts.connection.dialect.is_unstable(problem.field):
            continue
        if facts.first_time(name, what.side, re.sub(r"\[\d+\]", "", problem.field)):
            facts.report(
                "unknown-field", what, f"{problem}; custom data goes in _meta", problem.field
            )
    return fixed, True
