"""The steps that call the client or update it. One that fails raises StepFailed."""

from collections.abc import Callable
from typing import Any

from acpsim._agent.options import for_kind
from acpsim._agent.scheduler import Signal, Unwind, Work
from acpsim._agent.steps.interpreter import react
from acpsim._agent.steps.scope import Answered, Refused, Scope, StepFailed, given
from acpsim._agent.turns import CANCELLED
from acpsim._agent.v1 import settings
from acpsim._base.errors import INTERNAL_ERROR, METHOD_NOT_FOUND, RpcError
from acpsim._rpc.messages import Json, RequestId

PERMISSION = "session/request_permission"

_ALLOW_OR_REJECT = [
    {"optionId": "allow", "name": "Allow", "kind": "allow_once"},
    {"optionId": "reject", "name": "Reject", "kind": "reject_once"},
]


class Choice(str):
    """The id of the permission option that the client chose. It is true if that one allows."""

    allows = False

    def __bool__(self) -> bool:
        return self.allows


def require(scope: Scope, method: str, params: Json) -> None:
    request = scope.request
    if lacking := request.version.dialect.client_lacks(
        request.connection.capabilities, method, params
    ):
        reason = f"{method} was not sent: the client did not advertise {lacking}"
        raise StepFailed(RpcError(METHOD_NOT_FOUND, reason))


def plan(scope: Scope, entries: list[Json]) -> Work[None]:
    filled = [
        {**entry, "content": scope.fill(text)}
        if isinstance(text := entry.get("content"), str)
        else entry
        for entry in entries
    ]
    whole = {"sessionUpdate": "plan", "entries": filled}
    return scope.request.version.steps["update"](scope.branch(fills=False), whole)


def update(scope: Scope, update: Json) -> Work[None]:
    request, update = scope.request, scope.payload(update)
    require(scope, "session/update", {"sessionId": request.session.id, "update": update})
    has_followed = settings.note_update(request, update)
    scope.update(update)
    if has_followed:
        settings.send_config_options(request)
    yield from scope.flushed()


def send_request(scope: Scope, method: str, params: Any) -> Work[Any]:
    params = scope.payload(params)
    sent = scope.request.connection.request(method, with_session(scope, method, params))
    return (yield from answer_to(scope, method, *sent))


def notify(scope: Scope, method: str, params: Any) -> Work[None]:
    scope.request.connection.peer.notify(method, with_session(scope, method, scope.payload(params)))
    yield from scope.flushed()


def ask(scope: Scope, title: str, options: list[Json] | None, fields: Json) -> Work[Choice]:
    request, fields = scope.request, scope.with_paths(fields)
    call_id = scope.tool.id if scope.tool else fields.get("toolCallId") or scope.new_call_id()
    tool_call = {"toolCallId": call_id, "title": scope.fill(title), **fields}
    usual = for_kind(request.connection.options.permission_options, fields.get("kind"))
    offered = (usual or _ALLOW_OR_REJECT) if options is None else scope.payload(options)
    yield from react(scope, "before_ask")
    answer = yield from call(scope, PERMISSION, request.version.permission(tool_call, offered))
    yield from react(scope, "after_ask")
    outcome = answer["outcome"]
    if outcome["outcome"] == "cancelled" and request.in_turn:
        raise Answered(CANCELLED)
    choice = Choice(outcome["optionId"] if outcome["outcome"] == "selected" else "cancelled")
    kinds = [option.get("kind") for option in offered if option.get("optionId") == choice]
    choice.allows = any(kind in ("allow_once", "allow_always") for kind in kinds)
    if not choice:
        if scope.tool:
            raise Refused(RpcError(INTERNAL_ERROR, "Permission was refused"))
        yield from react(scope, "refusal")
    return choice


def read_file(scope: Scope, path: str, line: int | None, limit: int | None) -> Work[Any]:
    params = given(path=scope.path(path), line=line, limit=limit)
    text = (yield from call(scope, "fs/read_text_file", params))["content"]
    if scope.tool and scope.tool.facts:
        scope.tool.facts["output"] = text
    return text


def write_file(scope: Scope, path: str, content: str) -> Work[None]:
    params = {"path": scope.path(path), "content": scope.fill(content)}
    yield from call(scope, "fs/write_text_file", params)


def elicit(scope: Scope, message: str, schema: Json | None, url: str | None) -> Work[Json]:
    request = scope.request
    params: Json = {"message": scope.fill(message)}
    if url is None:
        params |= {
            "mode": "form",
            "requestedSchema": schema or {"type": "object", "properties": {}},
        }
    else:
        number = request.connection.store.count("elicitation")
        params |= {"mode": "url", "elicitationId": f"elicit-{number}", "url": scope.fill(url)}
    if not request.has_session:
        params["requestId"] = request.call.id
    elif scope.tool:
        params["toolCallId"] = scope.tool.id
    answer = yield from call(scope, "elicitation/create", params)
    if url is not None and answer["action"] == "accept":
        request.connection.peer.notify(
            "elicitation/complete", {"elicitationId": params["elicitationId"]}
        )
    return answer


def with_session(scope: Scope, method: str, params: Any) -> Any:
    known = method in scope.request.version.dialect.methods
    sessionless = not known or method in ("elicitation/complete", "$/cancel_request")
    if sessionless or not isinstance(params, dict | None) or not scope.request.has_session:
        return params
    return {"sessionId": scope.request.session.id, **(params or {})}


def send(scope: Scope, method: str, params: Json) -> tuple[RequestId, Signal]:
    require(scope, method, params)
    return scope.request.connection.request(method, with_session(scope, method, params))


def call(scope: Scope, method: str, params: Json) -> Work[Json]:
    return checked(
        scope, method, (yield from answer_to(scope, method, *send(scope, method, params)))
    )


def answer_to(
    scope: Scope, method: str, request_id: RequestId, answered: Signal, *, cancels: bool = True
) -> Work[Any]:
    request = scope.request
    if method == PERMISSION:
        request.permissions.append(answered)
    try:
        yield answered
    except Unwind:
        # In v1 the client owes a permission its own `cancelled` outcome: we must not prompt it.
        withdraws = request.version.withdraws_permissions or (scope.tool and scope.tool.withdraws)
        if cancels and (method != PERMISSION or withdraws):
            request.connection.peer.cancel_request(request_id)
        raise
    if method == PERMISSION:
        request.permissions.remove(answered)
    result, error = answered.value
    if error:
        raise StepFailed(error)
    return result


def checked(scope: Scope, method: str, result: Any) -> Json:
    try:
        return scope.request.version.dialect.accept_result(method, result)
    except RpcError as error:
        reason = f"the client's answer to {method} is not valid: {error.message}"
        raise StepFailed(RpcError(error.code, reason)) from None


STEPS: dict[str, Callable[..., Work[Any]]] = {
    step.__name__: step for step in (plan, update, notify, ask, elicit)
} | {"request": send_request}
