"""The agent's side of ACP v2's methods."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from acpsim._agent.request import Method, Request
from acpsim._agent.scheduler import Work
from acpsim._agent.steps.scope import Scope
from acpsim._agent.turns import CANCELLED
from acpsim._agent.v1 import methods as v1
from acpsim._agent.v1 import settings
from acpsim._agent.v1.errors import check_offered, invalid, no_session
from acpsim._agent.v2 import advertised, history, prompts, spelling
from acpsim._agent.v2.activity import activities, activity_of
from acpsim._base.errors import INVALID_REQUEST, RpcError, shorten
from acpsim._protocol.events import field
from acpsim._rpc.messages import Json

_LOG_IN = ("auth_methods", "require_auth")


def _admit_initialize(request: Request) -> None:
    if request.connection.sessions:
        raise RpcError(INVALID_REQUEST, "Invalid request: the connection is initialized and in use")


def _too_early(request: Request) -> None:
    raise RpcError(INVALID_REQUEST, "Invalid request: initialize must come first")


def _in_open_session(request: Request) -> None:
    request.known_session = request.connection.sessions.get(request.params["sessionId"])
    if request.known_session is None:
        raise _no_session(request, "this process has not opened it")


def _admit_prompt(request: Request) -> None:
    _in_open_session(request)
    prompts.admit(request)


def _admit_resume(request: Request) -> None:
    connection, cursor = request.connection, request.params.get("replayFrom")
    if cursor and cursor["type"] != "start":
        raise invalid("replayFrom", f"unknown cursor {shorten(repr(cursor['type']))}")
    v1.admit_load(request)
    is_scripted = cursor and (
        connection.options.history is not None or "unknown_load" in connection.behaviour.reactions
    )
    if not is_scripted and request.params["sessionId"] not in connection.store.sessions():
        raise _no_session(request, "there is no such session")


def _resume(request: Request) -> Work[Json]:
    if request.params.get("replayFrom"):
        if request.session.id not in request.connection.store.sessions():
            yield from v1.react_to_unknown_load(request)
        yield from v1.replay_history(request, history.updates(request.session))
        Scope(request).update({"sessionUpdate": "replay_complete"})
    opened, activity = v1.open_session(request), activity_of(request)
    activity.report(activity.state)
    return opened


def _resume_aliases(request: Request) -> tuple[str, ...]:
    return ("session/load",) if field(dict, request.params, "replayFrom") else ()


def _cancel(request: Request) -> None:
    """Stops the running work and the prompts that wait, but not work that will need no prompt."""
    queue = request.connection.turns.get(request.params["sessionId"], [])
    for job in queue[:1] + list(filter(prompts.is_waiting, queue[1:])):
        job.cancel(CANCELLED)


def _ending(handle: Any, request: Request) -> Any:
    """Closing or deleting a session also stops its background work."""
    known, session_id = activities(request), request.params["sessionId"]
    if session_id in known:
        known[session_id].detached.cancel()
    result = handle(request)
    if session_id in known and known[session_id].worker is None:
        del known[session_id]
    return result


def _cancel_one(kind: str, key: str, request: Request) -> Json:
    stop = activity_of(request).cancellable.get((kind, request.params[key]))
    if stop is None:
        reason = "is unknown, has ended, or is not cancellable"
        raise invalid(key, f"{shorten(repr(request.params[key]))} {reason}")
    stop.set()
    return {}


def _set_config_option(request: Request) -> Json:
    connection, session = request.connection, request.session
    check_offered(request.params, "type", ["id", "boolean"])
    settings.choose(request, advertised.config_options(connection, session))
    listed = advertised.config_options(connection, session)
    return {"configOptions": spelling.config_options(listed)}


def _config_aliases(request: Request) -> tuple[str, ...]:
    session, chosen = request.known_session, field(str, request.params, "configId")
    listed = advertised.config_options(request.connection, session) if session else []
    categories = (option.get("category") for option in listed if option["id"] == chosen)
    return tuple(f"session/set_{each}" for each in categories if each in ("mode", "model"))


def _no_session(request: Request, reason: str) -> RpcError:
    error = no_session(request.params, reason)
    return RpcError(error.code, error.message, {"sessionId": request.params["sessionId"]})


def _as_in_v1(name: str, **changes: Any) -> Method:
    return msgspec.structs.replace(v1.METHODS[name], **changes)


def _also(name: str) -> Callable[[Request], tuple[str, ...]]:
    return lambda request: (name,)


_CLOSE = partial(_ending, v1.METHODS["session/close"].handle)
_DELETE = partial(_ending, v1.METHODS["session/delete"].handle)

METHODS = {
    "initialize": Method(
        "handshake", lambda r: advertised.initialize_result(r.connection), _admit_initialize
    ),
    "auth/login": _as_in_v1("authenticate", aliases=_also("authenticate")),
    "auth/logout": _as_in_v1("logout", offered_by=_LOG_IN, aliases=_also("logout")),
    "session/new": v1.METHODS["session/new"],
    "session/fork": v1.METHODS["session/fork"],
    "session/resume": Method("reopen", _resume, _admit_resume, aliases=_resume_aliases),
    "session/list": _as_in_v1("session/list", offered_by=()),
    "session/close": Method(None, _CLOSE, v1.in_any_session),
    "session/delete": _as_in_v1("session/delete", handle=_DELETE),
    "session/set_config_option": Method(
        None,
        _set_config_option,
        _in_open_session,
        ("config_options", "reject_config", "modes", "models"),
        aliases=_config_aliases,
    ),
    "session/prompt": Method("prompt", None, _admit_prompt, begin=prompts.begin, end=prompts.end),
    "session/cancel": _as_in_v1("session/cancel", handle=_cancel),
    "tool_call/cancel": Method(
        None, partial(_cancel_one, "tool_call", "toolCallId"), _in_open_session
    ),
    "terminal/cancel": Method(
        None, partial(_cancel_one, "terminal", "terminalId"), _in_open_session
    ),
}
BEFORE_HANDSHAKE = {
    name: method if name == "initialize" else msgspec.structs.replace(method, admit=_too_early)
    for name, method in METHODS.items()
}
