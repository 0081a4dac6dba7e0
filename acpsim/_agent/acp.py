"""The agent's side of ACP's methods.

`admit` refuses a call that the agent would not take, before any hook plays. The function in
`HANDLERS` then does the work: it gives the result, or a generator that will. A prompt has no
such function, as its script answers it.
"""

from collections.abc import Callable
from typing import Any

from acpsim._agent import offers
from acpsim._agent.context import Context, chunk, text_block
from acpsim._agent.link import Link
from acpsim._agent.scheduler import Work
from acpsim._agent.store import Session, history_lines, update_line
from acpsim._agent.turns import cancel_turns
from acpsim._base.errors import (
    AUTH_REQUIRED,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    NOT_FOUND,
    RpcError,
    shorten,
    suggestion,
)
from acpsim._protocol.v1.capabilities import OPENS_SESSION, agent_lacks
from acpsim._protocol.v1.methods import accept_params
from acpsim._rpc.messages import Json

_NEED_OPEN_SESSION = (
    "session/prompt",
    "session/set_mode",
    "session/set_config_option",
    "session/close",
)
_OFFERED_BY = {
    "session/load": ("load_session",),
    "session/resume": ("resume_session",),
    "session/list": ("list_sessions",),
    "session/close": ("close_session",),
    "session/delete": ("delete_session",),
    "session/set_mode": ("modes",),
    "session/set_config_option": ("config_options", "reject_config"),
    "authenticate": ("auth_methods", "require_auth"),
    "logout": ("logout",),
}
_CURSOR = "page+"


def admit(context: Context) -> Json:
    """Gives the params, less what is forgiven."""
    link, call, method = context.link, context.call, context.call.method
    options = link.options
    if method in _OFFERED_BY and not any(getattr(options, name) for name in _OFFERED_BY[method]):
        hint = f"this agent does not offer it; see the option {_OFFERED_BY[method][0]}"
        raise RpcError(METHOD_NOT_FOUND, f"Method not found: {method}: {hint}")
    if (method == "session/cancel") == call.is_request:
        raise RpcError(
            METHOD_NOT_FOUND, f"Method not found: {method} is a notification, with no id"
        )
    params = context.params = accept_params(method, call.params)
    if options.require_auth:
        require_login(context)
    if method in _NEED_OPEN_SESSION:
        context.known_session = link.sessions.get(params["sessionId"])
        if context.known_session is None:
            raise _no_session(params, "this process has not opened it")
    elif method in OPENS_SESSION:
        _admit_opener(context)
    elif method in ("session/cancel", "session/delete"):
        context.known_session = find_session(link, params["sessionId"], "/")
    return params


def require_login(context: Context) -> None:
    link = context.link
    locked_out = link.options.require_auth and not link.authenticated
    if locked_out and context.call.method.startswith("session/"):
        link.mischief.took_effect("require_auth")
        raise RpcError(AUTH_REQUIRED, "Authentication required")


def open_session(link: Link, session: Session) -> Json:
    """Make a session one that this process takes prompts for."""
    store = link.shared.store
    state = offers.session_state(link, session)
    if store.sessions().get(session.id) is session:
        store.save(session)
    else:
        store.add(session)
    link.sessions[session.id] = session
    return state


def find_session(link: Link, session_id: str, cwd: str) -> Session:
    """The open or stored session with this id, or else a new one that is not kept yet."""
    found = link.sessions.get(session_id) or link.shared.store.sessions().get(session_id)
    return found or Session(session_id, cwd)


def _admit_opener(context: Context) -> None:
    link, params, method = context.link, context.params, context.call.method
    if params.get("systemPrompt") is not None:
        _check_system_prompt(link, method, params["systemPrompt"])
    if method == "session/new":
        context.make_session = lambda: Session(_new_session_id(link), params["cwd"])
    elif method == "session/resume" and params["sessionId"] not in link.shared.store.sessions():
        raise _no_session(params, "there is no such session")
    else:
        context.known_session = find_session(link, params["sessionId"], params["cwd"])


def _check_system_prompt(link: Link, method: str, prompt: Json) -> None:
    offered = offers.agent_capabilities(link.options)
    if lacking := agent_lacks(offered, method, {"systemPrompt": prompt}):
        raise _invalid("systemPrompt", f"the agent did not advertise {lacking}")
    if prompt["mode"] not in ("append", "override"):
        raise _invalid("systemPrompt.mode", f"unknown mode {prompt['mode']!r}")
    if {block["type"] for block in prompt["content"]} != {"text"}:
        raise _invalid("systemPrompt.content", "it holds one or more text blocks, and no others")


def _new_session_id(link: Link) -> str:
    if (fixed := link.options.session_id) is not None:
        return fixed
    store = link.shared.store
    while (session_id := f"acp-session-{store.count('session')}") in store.sessions():
        pass  # a load has taken this id
    return session_id


def _authenticate(context: Context) -> Json:
    usable = [m["id"] for m in offers.auth_methods(context.link) if m.get("type") != "terminal"]
    _check_offered(context.params, "methodId", usable)
    context.link.authenticated = True
    context.link.mischief.took_effect("require_auth")
    return {}


def _logout(context: Context) -> Json:
    context.link.authenticated = False
    return {}


def _open(context: Context) -> Json:
    session, params = context.session, context.params
    session.cwd = params["cwd"]
    if context.link.options.additional_directories:
        session.additional_directories = params.get("additionalDirectories") or []
    return open_session(context.link, session)


def _load(context: Context) -> Work[Json]:
    link, session = context.link, context.session
    options = link.options
    if options.load_error is not None:
        raise RpcError(INTERNAL_ERROR, options.load_error)
    if options.history is None:
        lines = history_lines(session)
    else:
        chunks = (chunk("agent_message_chunk", text_block(text)) for text in options.history)
        lines = (update_line(session.id, update) for update in chunks)
    for line in lines:
        link.output.send(line)
        if link.output.drained:
            yield link.output.drained
    return _open(context)


def _list(context: Context) -> Json:
    link, cwd, cursor = context.link, context.params.get("cwd"), context.params.get("cursor")
    if cursor is not None and not cursor.startswith(_CURSOR):
        raise _invalid("cursor", f"{shorten(cursor)!r} is no cursor of this agent")
    # A cursor names the last session of its page, so that a deletion moves no later page.
    last = (-1, "") if cursor is None else _rank(cursor.removeprefix(_CURSOR))
    stored = link.shared.store.sessions().values()
    later = [
        session for session in stored if cwd in (None, session.cwd) and _rank(session.id) > last
    ]
    shown = sorted(later, key=lambda session: _rank(session.id))[: link.options.page_size]
    page: Json = {"sessions": [_session_info(session) for session in shown]}
    return page | {"nextCursor": _CURSOR + shown[-1].id} if len(shown) < len(later) else page


def _rank(session_id: str) -> tuple[int, str]:
    """Puts acp-session-9 before acp-session-10."""
    return len(session_id), session_id


def _session_info(session: Session) -> Json:
    extras = {"title": session.title, "additionalDirectories": session.additional_directories}
    return {"sessionId": session.id, "cwd": session.cwd} | {k: v for k, v in extras.items() if v}


def _close(context: Context) -> Json:
    session_id = context.params["sessionId"]
    cancel_turns(context.link, session_id, waiting_too=True)
    context.link.sessions.pop(session_id, None)
    return {}


def _delete(context: Context) -> Json:
    context.link.shared.store.delete(context.params["sessionId"])
    return _close(context)


def _set_mode(context: Context) -> Json:
    link = context.link
    _check_offered(context.params, "modeId", [mode["id"] for mode in offers.modes(link.options)])
    context.session.mode = context.params["modeId"]
    link.shared.store.save(context.session)
    return {}


def _set_config_option(context: Context) -> Json:
    link, params, session = context.link, context.params, context.session
    if link.options.reject_config is not None:
        raise RpcError(INTERNAL_ERROR, link.options.reject_config)
    by_id = {option["id"]: option for option in offers.config_options(link, session)}
    _check_offered(params, "configId", list(by_id))
    if values := offers.config_values(by_id[params["configId"]]):
        _check_offered(params, "value", values)
    session.config[params["configId"]] = params["value"]
    link.shared.store.save(session)
    return {"configOptions": offers.config_options(link, session)}


def _check_offered(params: Json, field: str, offered: list[Any]) -> None:
    if params[field] not in offered:
        hint = suggestion(params[field], map(str, offered))
        raise _invalid(field, f"{shorten(repr(params[field]))} was not offered{hint}")


def _invalid(field: str, reason: str) -> RpcError:
    return RpcError(INVALID_PARAMS, f"Invalid params: {field}: {reason}")


def _no_session(params: Json, reason: str) -> RpcError:
    return RpcError(NOT_FOUND, f"Session not found: {shorten(params['sessionId'])}: {reason}")


HANDLERS: dict[str, Callable[[Context], Any]] = {
    "initialize": lambda context: offers.initialize_result(context.link),
    "authenticate": _authenticate,
    "logout": _logout,
    "session/new": lambda context: {"sessionId": context.session.id, **_open(context)},
    "session/load": _load,
    "session/resume": _open,
    "session/list": _list,
    "session/close": _close,
    "session/delete": _delete,
    "session/set_mode": _set_mode,
    "session/set_config_option": _set_config_option,
    "session/cancel": lambda context: cancel_turns(context.link, context.params["sessionId"]),
}
