"""A session's mode, model and config options. An option of either category follows its twin."""

from typing import Any

from acpsim._agent.connection import Connection
from acpsim._agent.options import V2_KEYS, Options, renamed
from acpsim._agent.request import Request
from acpsim._agent.steps.scope import Scope
from acpsim._agent.store import Session
from acpsim._agent.v1.errors import check_offered
from acpsim._base.errors import INTERNAL_ERROR, RpcError
from acpsim._protocol.events import has
from acpsim._rpc.messages import Json


def modes(options: Options) -> list[Json]:
    return [{"id": m, "name": m} if isinstance(m, str) else m for m in options.modes]


def models(options: Options) -> list[Json]:
    return [{"modelId": m, "name": m} if isinstance(m, str) else m for m in options.models]


def all_config_options(connection: Connection, session: Session) -> list[Json]:
    """With the session's values."""
    listed = session.config_options
    return [
        {**option, "currentValue": session.config[option["id"]]}
        if option["id"] in session.config
        else option
        for option in ((connection.options.config_options or ()) if listed is None else listed)
    ]


def config_options(connection: Connection, session: Session) -> list[Json]:
    """Those that this client can show."""
    booleans = has(connection.capabilities, "session.configOptions.boolean")
    listed = all_config_options(connection, session)
    return [option for option in listed if booleans or option.get("type") != "boolean"]


def open_session(connection: Connection, session: Session) -> Json:
    """Gives what the client is told of it. Options that are new to the session join it here."""
    options = connection.options
    state: Json = {}
    if options.modes:
        offered = [mode["id"] for mode in modes(options)]
        session.mode = session.mode if session.mode in offered else offered[0]
        state["modes"] = {"currentModeId": session.mode, "availableModes": modes(options)}
    if options.models:
        offered = [model["modelId"] for model in models(options)]
        session.model = session.model if session.model in offered else offered[0]
        state["models"] = {"currentModelId": session.model, "availableModels": models(options)}
    if options.config_options is not None or session.config_options is not None:
        for option in options.config_options or ():
            if "currentValue" in option:
                session.config.setdefault(option["id"], option["currentValue"])
        state["configOptions"] = config_options(connection, session)
    if session.config_options:
        connection.offered_later = ("config_options",)
    connection.keep_open(session)
    return state


def set_mode(request: Request) -> Json:
    return _set(request, "mode", "modeId", [m["id"] for m in modes(request.connection.options)])


def set_model(request: Request) -> Json:
    offered = [model["modelId"] for model in models(request.connection.options)]
    return _set(request, "model", "modelId", offered)


def set_config_option(request: Request) -> Json:
    connection, session = request.connection, request.session
    mode = session.mode
    choose(request, config_options(connection, session))
    if session.mode != mode and any(m["id"] == session.mode for m in modes(connection.options)):
        Scope(request).update(
            {"sessionUpdate": "current_mode_update", "currentModeId": session.mode}
        )
    return {"configOptions": config_options(connection, session)}


def choose(request: Request, listed: list[Json]) -> None:
    """Set one of these options as the client asks, or refuse."""
    connection, params, session = request.connection, request.params, request.session
    if connection.options.reject_config is not None:
        raise RpcError(INTERNAL_ERROR, connection.options.reject_config)
    by_id = {option["id"]: option for option in listed}
    check_offered(params, "configId", list(by_id))
    if values := _values(option := by_id[params["configId"]]):
        check_offered(params, "value", values)
    session.config[params["configId"]] = params["value"]
    if option.get("category") in ("mode", "model") and isinstance(params["value"], str):
        setattr(session, option["category"], params["value"])
    connection.store.save(session)


def note_update(request: Request, update: Json) -> bool:
    """Keep what a script's update says of the session. True if a config option has followed."""
    connection, session, has_followed = request.connection, request.session, False
    match update:
        case {"sessionUpdate": "current_mode_update", "currentModeId": str(mode)}:
            has_followed = _follow(request, "mode", mode)
        case {"sessionUpdate": "session_info_update", "title": str() | None as title}:
            session.title = title
        case {"sessionUpdate": "config_option_update", "configOptions": list(listed)}:
            listed = renamed(listed, V2_KEYS)
            named = [o for o in listed if isinstance(o, dict) and isinstance(o.get("id"), str)]
            session.config |= {option["id"]: option.get("currentValue") for option in named}
            if named != request.version.config_options(connection, session):
                session.config_options, connection.offered_later = named, ("config_options",)
        case _:
            return False
    connection.store.save(session)
    return has_followed


def send_config_options(request: Request) -> None:
    listed = config_options(request.connection, request.session)
    Scope(request).update({"sessionUpdate": "config_option_update", "configOptions": listed})


def _set(request: Request, category: str, key: str, offered: list[str]) -> Json:
    check_offered(request.params, key, offered)
    if _follow(request, category, request.params[key]):
        send_config_options(request)
    request.connection.store.save(request.session)
    return {}


def _follow(request: Request, category: str, value: str) -> bool:
    """Set the mode or the model. True if that has changed a config option."""
    session = request.session
    setattr(session, category, value)
    for option in all_config_options(request.connection, session):
        if option.get("category") == category and value in _values(option):
            session.config[option["id"]] = value
            return option.get("currentValue") != value
    return False


def _values(option: Json) -> list[Any]:
    """The values that an option can be set to."""
    if option.get("type") == "boolean":
        return [True, False]
    listed = option.get("options")
    entries = [e for e in listed if isinstance(e, dict)] if isinstance(listed, list) else []
    return [
        value
        for entry in entries
        for value in (_values(entry) if "group" in entry else [entry.get("value")])
    ]
