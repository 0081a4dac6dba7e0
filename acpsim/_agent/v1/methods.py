"""The agent's side of ACP v1's methods."""

from collections.abc import Iterator
from typing import Any

from acpsim._agent.connection import Connection
from acpsim._agent.request import Method, Request
from acpsim._agent.scheduler import Work
from acpsim._agent.steps.scope import text_block
from acpsim._agent.store import Session
from acpsim._agent.v1 import advertised
from acpsim._base.errors import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    NOT_FOUND,
    RpcError,
    shorten,
    suggestion,
)
from acpsim._protocol.v1.capabilities import agent_lacks
from acpsim._rpc.codec import encode
from acpsim._rpc.messages import Json

_CURSOR = "page+"


def in_open_session(request: Request) -> None:
    request.known_session = request.connection.sessions.get(request.params["sessionId"])
    if request.known_session is None:
        raise no_session(request.params, "this process has not opened it")


def in_any_session(request: Request) -> None:
    params = request.params
    request.known_session = request.connection.find_session(params["sessionId"], "/")


def _admit_new(request: Request) -> None:
    connection, cwd = request.connection, request.params["cwd"]
    _check_system_prompt(request)
    request.make_session = lambda: Session(_new_session_id(connection), cwd)


def admit_load(request: Request) -> None:
    params = request.params
    _check_system_prompt(request)
    request.known_session = request.connection.find_session(params["sessionId"], params["cwd"])


def _admit_resume(request: Request) -> None:
    admit_load(request)
    if request.params["sessionId"] not in request.connection.store.sessions():
        raise no_session(request.params, "there is no such session")


def _check_system_prompt(request: Request) -> None:
    if (prompt := request.params.get("systemPrompt")) is None:
        return
    offered = advertised.agent_capabilities(request.connection.options)
    if lacking := agent_lacks(offered, request.call.method, {"systemPrompt": prompt}):
        raise invalid("systemPrompt", f"the agent did not advertise {lacking}")
    if prompt["mode"] not in ("append", "override"):
        raise invalid("systemPrompt.mode", f"unknown mode {prompt['mode']!r}")
    if {block["type"] for block in prompt["content"]} != {"text"}:
        raise invalid("systemPrompt.content", "it holds one or more text blocks, and no others")


def _new_session_id(connection: Connection) -> str:
    if (fixed := connection.options.session_id) is not None:
        return fixed
    store = connection.store
    while (session_id := f"acp-session-{store.count('session')}") in store.sessions():
        pass  # a load has taken this id
    return session_id


def _authenticate(request: Request) -> Json:
    usable = [
        m["id"] for m in advertised.auth_methods(request.connection) if m.get("type") != "terminal"
    ]
    check_offered(request.params, "methodId", usable)
    request.connection.authenticated = True
    request.connection.faults.note_use_of("require_auth")
    return {}


def _logout(request: Request) -> Json:
    request.connection.authenticated = False
    return {}


def open_session(request: Request) -> Json:
    session, params = request.session, request.params
    session.cwd = params["cwd"]
    if request.connection.options.additional_directories:
        session.additional_directories = params.get("additionalDirectories") or []
    return request.version.open_session(request.connection, session)


def _load(request: Request) -> Work[Json]:
    yield from replay_history(request, _history(request))
    return open_session(request)


def replay_history(request: Request, history: Iterator[bytes | Json]) -> Work[None]:
    """Send the conversation: updates, or whole lines. The options may say otherwise."""
    connection, version = request.connection, request.version
    if connection.options.load_error is not None:
        raise RpcError(INTERNAL_ERROR, connection.options.load_error)
    if (texts := connection.options.history) is not None:
        named = "history" if version.names_messages else None
        history = (version.chunk("agent", text_block(text), named) for text in texts)
    for entry in history:
        if not isinstance(entry, bytes):
            entry = encode(version.update_message(request.session.id, entry))
        connection.peer.write(entry)
        yield from connection.output.flushed()


def _history(request: Request) -> Iterator[bytes | Json]:
    if request.session.version > 1:
        from acpsim._agent.v2.history import for_v1

        yield from for_v1(request)
        return
    for entry in request.session.history[:]:
        if isinstance(entry, bytes):
            yield entry
        else:
            yield from (request.version.chunk("user", block) for block in entry)


def _list(request: Request) -> Json:
    connection, cwd, cursor = (
        request.connection,
        request.params.get("cwd"),
        request.params.get("cursor"),
    )
    if cursor is not None and not cursor.startswith(_CURSOR):
        raise invalid("cursor", f"{shorten(cursor)!r} is no cursor of this agent")
    # A cursor names the last session of its page, so that a deletion moves no later page.
    last = (-1, "") if cursor is None else _rank(cursor.removeprefix(_CURSOR))
    stored = connection.store.sessions().values()
    later = [
        session for session in stored if cwd in (None, session.cwd) and _rank(session.id) > last
    ]
    shown = sorted(later, key=lambda session: _rank(session.id))[: connection.options.page_size]
    page: Json = {"sessions": [_session_info(session) for session in shown]}
    return page | {"nextCursor": _CURSOR + shown[-1].id} if len(shown) < len(later) else page


def _rank(session_id: str) -> tuple[int, str]:
    """Puts acp-session-9 before acp-session-10."""
    return len(session_id), session_id


def _session_info(session: Session) -> Json:
    extras = {"title": session.title, "additionalDirectories": session.additional_directories}
    return {"sessionId": session.id, "cwd": session.cwd} | {k: v for k, v in extras.items() if v}


def _close(request: Request) -> Json:
    session_id = request.params["sessionId"]
    request.connection.turns.cancel(session_id, waiting_too=True)
    request.connection.sessions.pop(session_id, None)
    return {}


def _delete(request: Request) -> Json:
    request.connection.store.delete(request.params["sessionId"])
    return _close(request)


def _set_mode(request: Request) -> Json:
    connection = request.connection
    check_offered(
        request.params, "modeId", [mode["id"] for mode in advertised.modes(connection.options)]
    )
    request.session.mode = request.params["modeId"]
    connection.store.save(request.session)
    return {}


def _set_config_option(request: Request) -> Json:
    connection, params, session = request.connection, request.params, request.session
    if connection.options.reject_config is not None:
        raise RpcError(INTERNAL_ERROR, connection.options.reject_config)
    by_id = {option["id"]: option for option in advertised.config_options(connection, session)}
    check_offered(params, "configId", list(by_id))
    if values := advertised.config_values(by_id[params["configId"]]):
        check_offered(params, "value", values)
    session.config[params["configId"]] = params["value"]
    connection.store.save(session)
    return {"configOptions": advertised.config_options(connection, session)}


def check_offered(params: Json, field: str, offered: list[Any]) -> None:
    if params[field] not in offered:
        hint = suggestion(params[field], map(str, offered))
        raise invalid(field, f"{shorten(repr(params[field]))} was not offered{hint}")


def invalid(field: str, reason: str) -> RpcError:
    return RpcError(INVALID_PARAMS, f"Invalid params: {field}: {reason}")


def no_session(params: Json, reason: str) -> RpcError:
    return RpcError(NOT_FOUND, f"Session not found: {shorten(params['sessionId'])}: {reason}")


METHODS = {
    "initialize": Method("handshake", lambda r: advertised.initialize_result(r.connection)),
    "authenticate": Method("login", _authenticate, None, ("auth_methods", "require_auth")),
    "logout": Method(None, _logout, None, ("logout",)),
    "session/new": Method(
        "create", lambda r: {"sessionId": r.session.id, **open_session(r)}, _admit_new
    ),
    "session/load": Method("reopen", _load, admit_load, ("load_session",)),
    "session/resume": Method("reopen", open_session, _admit_resume, ("resume_session",)),
    "session/list": Method(None, _list, None, ("list_sessions",)),
    "session/close": Method(None, _close, in_open_session, ("close_session",)),
    "session/delete": Method(None, _delete, in_any_session, ("delete_session",)),
    "session/set_mode": Method(None, _set_mode, in_open_session, ("modes",)),
    "session/set_config_option": Method(
        None, _set_config_option, in_open_session, ("config_options", "reject_config")
    ),
    "session/prompt": Method("prompt", None, in_open_session),
    "session/cancel": Method(
        "cancel", lambda r: r.connection.turns.cancel(r.params["sessionId"]), in_any_session
    ),
}
