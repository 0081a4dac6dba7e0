"""The agent's side of ACP v1's methods."""

import sys
from collections.abc import Iterator
from itertools import islice

import msgspec

from acpsim._agent.connection import Connection
from acpsim._agent.ids import next_id
from acpsim._agent.request import Method, Request
from acpsim._agent.scheduler import Work
from acpsim._agent.steps.interpreter import react
from acpsim._agent.steps.scope import Scope, text_block
from acpsim._agent.store import Session
from acpsim._agent.v1 import advertised, settings
from acpsim._agent.v1.errors import check_offered, invalid, no_session
from acpsim._base.backlog import Backlog
from acpsim._base.errors import (
    INTERNAL_ERROR,
    RpcError,
    shorten,
)
from acpsim._protocol.events import field
from acpsim._protocol.v1.capabilities import agent_lacks
from acpsim._rpc.codec import decode, encode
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
    pattern = connection.options.id_patterns.session
    while (session_id := next_id(store, "session", pattern, "acp-session")) in store.sessions():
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


def _create(request: Request) -> Json:
    return {"sessionId": request.session.id, **open_session(request)}


def _load(request: Request) -> Work[Json]:
    if request.session.id not in request.connection.store.sessions():
        yield from react_to_unknown_load(request)
    yield from replay_history(request, _history(request))
    return open_session(request)


def react_to_unknown_load(request: Request) -> Work[None]:
    return react(Scope(request, reactions=request.connection.behaviour.reactions), "unknown_load")


def replay_history(request: Request, history: Iterator[bytes | Json]) -> Work[None]:
    """Send the conversation: updates, or whole lines. The options may say otherwise."""
    connection, version = request.connection, request.version
    if connection.options.load_error is not None:
        raise RpcError(INTERNAL_ERROR, connection.options.load_error)
    if (texts := connection.options.history) is not None:
        named = "history" if version.names_messages else None
        history = (version.chunk("agent", text_block(text), named) for text in texts)
    elif connection.options.merge_history:
        from acpsim._agent.history import merged

        updates = (decode(e)["params"]["update"] if isinstance(e, bytes) else e for e in history)
        history = merged(updates, version.dialect, version)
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


def _admit_fork(request: Request) -> None:
    _need_texts(request, "sessionId", "cwd")
    connection = request.connection
    if (source := connection.store.sessions().get(request.params["sessionId"])) is None:
        raise no_session(request.params, "there is no such session")
    request.make_session = lambda: _forked(connection, source)


def _forked(connection: Connection, source: Session) -> Session:
    store, new_id = connection.store, _new_session_id(connection)
    history = source.history[:]
    store.add(
        copy := msgspec.structs.replace(
            source, id=new_id, config={**source.config}, backlog=Backlog([])
        )
    )
    for entry in history:
        if isinstance(entry, bytes):
            message = decode(entry)
            message["params"]["sessionId"] = new_id
            store.remember(copy, encode(message))
        else:
            store.add_turn(copy, entry)
    copy.turns = source.turns
    store.save(copy)
    return copy


def _admit_set_model(request: Request) -> None:
    _need_texts(request, "sessionId", "modelId")
    in_open_session(request)


def _need_texts(request: Request, *keys: str) -> None:
    """The dialect does not check the params of an unstable method."""
    for key in keys:
        if not field(str, request.params, key):
            raise invalid(key, "a text is required")


def _list(request: Request) -> Json:
    connection, cwd, cursor = (
        request.connection,
        request.params.get("cwd"),
        request.params.get("cursor"),
    )
    if cursor is not None and not cursor.startswith(_CURSOR):
        raise invalid("cursor", f"{shorten(cursor)!r} is no cursor of this agent")
    # A cursor names the last session of its page, so that a deletion moves no later page.
    later = connection.store.sessions_after(cursor and cursor.removeprefix(_CURSOR))
    fitting = (session for session in later if cwd in (None, session.cwd))
    shown = list(islice(fitting, min(connection.options.page_size, sys.maxsize)))
    page: Json = {"sessions": [_session_info(session) for session in shown]}
    return page | {"nextCursor": _CURSOR + shown[-1].id} if next(fitting, None) else page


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


METHODS = {
    "initialize": Method("handshake", lambda r: advertised.initialize_result(r.connection)),
    "authenticate": Method("login", _authenticate, None, ("auth_methods", "require_auth")),
    "logout": Method(None, _logout, None, ("logout",)),
    "session/new": Method("create", _create, _admit_new),
    "session/load": Method("reopen", _load, admit_load, ("load_session",)),
    "session/resume": Method("reopen", open_session, _admit_resume, ("resume_session",)),
    "session/list": Method(None, _list, None, ("list_sessions",)),
    "session/close": Method(None, _close, in_open_session, ("close_session",)),
    "session/delete": Method(None, _delete, in_any_session, ("delete_session",)),
    "session/set_mode": Method(None, settings.set_mode, in_open_session, ("modes",)),
    "session/set_model": Method(
        None, settings.set_model, _admit_set_model, ("models",), unstable=True
    ),
    "session/fork": Method("create", _create, _admit_fork, ("fork_session",), unstable=True),
    "session/set_config_option": Method(
        None, settings.set_config_option, in_open_session, ("config_options", "reject_config")
    ),
    "session/prompt": Method("prompt", None, in_open_session),
    "session/cancel": Method(
        "cancel", lambda r: r.connection.turns.cancel(r.params["sessionId"]), in_any_session
    ),
}
