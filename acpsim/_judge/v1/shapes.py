"""One message by itself: its direction, its kind and its schema."""

import re
from typing import Any

from acpsim._base.errors import suggestion
from acpsim._judge.connection import Answer, Call, Connection
from acpsim._protocol.v1.methods import METHODS, is_spotless, load_shape, session_of
from acpsim._protocol.v1.types.updates import UPDATE_KINDS
from acpsim._protocol.validation import examine, quote
from acpsim._rpc.messages import Json


def check_call(link: Connection, call: Call, message: Json) -> None:
    """Judge a call's form, and fill in what that shows."""
    params = message.get("params")
    params = {} if params is None else params
    if type(params) is dict:
        call.params = params
        call.session = session_of(params)
    call.owed = "id" in message
    method = METHODS.get(call.method)
    if link.foreign:
        return
    if method is None:
        if not call.method.startswith(("_", "$/")) and link.first_time(call.side, call.method):
            hint = suggestion(call.method, METHODS)
            hint = hint if "did you mean" in hint else ""
            link.report("unknown-method", call, f"ACP v1 has no such method{hint}", "method")
    elif method.side == call.side:
        link.report("wrong-direction", call, f"the {call.side} handles this, and never sends it")
    elif method.notification == call.owed:
        if call.owed:
            link.report("notification-with-id", call, "a notification must have no id", "id")
        else:
            link.report("request-without-id", call, "a request must have an id", "id")
        call.owed = False
        link.gaps.add(call.side)
    elif (kind := _unknown_update(call)) is not None:
        if link.first_time("update", kind):
            field = "params.update.sessionUpdate"
            link.report("unknown-update", call, f"ACP v1 has no update {quote(kind)}", field)
    else:
        accepted, call.spotless = _check(link, call, params, method.params)
        if accepted is not None:
            call.params, call.sound = accepted, True


def check_result(link: Connection, answer: Answer, result: Any) -> None:
    """Judge a result's form, and fill in what that shows."""
    call = answer.call
    method = METHODS.get(call.method)
    if call.method == "initialize" and type(result) is dict:
        version = result.get("protocolVersion")
        link.foreign = type(version) is int and 1 != version == call.params.get("protocolVersion")
        if link.foreign:
            problem = f"both sides chose version {quote(version)}, so only JSON-RPC is judged"
            link.report("other-version", answer, problem, "result.protocolVersion")
    if link.foreign or call.ambiguous:
        return
    if method is None or method.result is None or method.side == call.side:
        answer.result = result if type(result) is dict else None
    elif result is None and is_spotless({}, load_shape(method.result)):
        link.report("null-result", answer, "the result is null; the schema asks for {}", "result")
        answer.result, answer.spotless = {}, True
    else:
        answer.result, answer.spotless = _check(link, answer, result, method.result)


def _unknown_update(call: Call) -> str | None:
    if call.method != "session/update" or call.session is None:
        return None
    update = call.params.get("update")
    kind = update.get("sessionUpdate") if type(update) is dict else None
    return kind if type(kind) is str and kind not in UPDATE_KINDS else None


def _check(link: Connection, what: Call | Answer, value: Any, name: str) -> tuple[Any, bool]:
    """What a forgiving receiver makes of `value`, or None; and whether it fits as it is."""
    shape = load_shape(name)
    if is_spotless(value, shape):
        return value, True
    mended, flaws = examine(value, shape, "params" if isinstance(what, Call) else "result")
    wrong = [flaw for flaw in flaws if flaw.weight != "unknown"]
    if wrong:
        refused = [flaw for flaw in wrong if flaw.weight == "refused"]
        first = (refused or wrong)[0]
        more = f" (and {len(wrong) - 1} more)" if len(wrong) > 1 else ""
        link.report("schema", what, f"{first}{more}", first.field)
        return None if refused else mended, False
    for flaw in flaws:
        if link.first_time(name, what.side, re.sub(r"\[\d+\]", "", flaw.field)):
            link.report("unknown-field", what, f"{flaw}; custom data goes in _meta", flaw.field)
    return mended, True
