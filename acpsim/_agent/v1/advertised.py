"""What the agent advertises and offers, as ACP spells it."""

from itertools import compress
from operator import attrgetter
from typing import Any

from acpsim._agent.connection import Connection
from acpsim._agent.options import Options
from acpsim._agent.store import Session
from acpsim._protocol.events import has
from acpsim._rpc.messages import Json

_AGENT_INFO = {"name": "acpsim", "version": "1"}
_SESSION_CAPABILITIES = {
    "list_sessions": "list",
    "resume_session": "resume",
    "close_session": "close",
    "delete_session": "delete",
    "additional_directories": "additionalDirectories",
    "system_prompt": "systemPrompt",
}
_session_switches = attrgetter(*_SESSION_CAPABILITIES)


def agent_capabilities(options: Options) -> Json:
    offered: Json = {"loadSession": options.load_session}
    if options.prompt_capabilities:
        offered["promptCapabilities"] = dict.fromkeys(options.prompt_capabilities, True)
    if options.mcp_capabilities:
        offered["mcpCapabilities"] = dict.fromkeys(options.mcp_capabilities, True)
    if any(switches := _session_switches(options)):
        names = compress(_SESSION_CAPABILITIES.values(), switches)
        offered["sessionCapabilities"] = {name: {} for name in names}
    if options.system_prompt == "override":
        offered["sessionCapabilities"]["systemPrompt"] = {"mode": {"override": {}}}
    if options.logout:
        offered["auth"] = {"logout": {}}
    return offered


def initialize_result(connection: Connection) -> Json:
    options = connection.options
    return {
        "protocolVersion": 1 if options.protocol_version is None else options.protocol_version,
        "agentCapabilities": agent_capabilities(options),
        "authMethods": auth_methods(connection),
        "agentInfo": agent_info(options),
    }


def agent_info(options: Options) -> Json:
    return _AGENT_INFO | (options.agent_info or {})


def auth_methods(connection: Connection) -> list[Json]:
    options = connection.options
    if not options.auth_methods:
        return _named(["login"]) if options.require_auth else []
    return [
        method
        for method in _named(options.auth_methods)
        if method.get("type") != "terminal" or has(connection.capabilities, "auth.terminal")
    ]


def modes(options: Options) -> list[Json]:
    return _named(options.modes)


def commands(options: Options) -> Json:
    listed = [{"name": c, "description": c} if isinstance(c, str) else c for c in options.commands]
    return {"sessionUpdate": "available_commands_update", "availableCommands": listed}


def config_options(connection: Connection, session: Session) -> list[Json]:
    """The options that this client can show, with the session's values."""
    booleans = has(connection.capabilities, "session.configOptions.boolean")
    listed = all_config_options(connection, session)
    return [option for option in listed if booleans or option.get("type") != "boolean"]


def all_config_options(connection: Connection, session: Session) -> list[Json]:
    return [
        {**option, "currentValue": session.config[option["id"]]}
        if option["id"] in session.config
        else option
        for option in connection.options.config_options or ()
    ]


def config_values(option: Json) -> list[Any]:
    """The values that an option can be set to."""
    if option.get("type") == "boolean":
        return [True, False]
    listed = option.get("options")
    entries = (
        [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
    )
    return [
        value
        for entry in entries
        for value in (config_values(entry) if "group" in entry else [entry.get("value")])
    ]


def open_session(connection: Connection, session: Session) -> Json:
    """Gives what the client is told of it. Options that are new to the session join it here."""
    options = connection.options
    state: Json = {}
    if options.modes:
        offered = [mode["id"] for mode in modes(options)]
        session.mode = session.mode if session.mode in offered else offered[0]
        state["modes"] = {"currentModeId": session.mode, "availableModes": modes(options)}
    if options.config_options is not None:
        for option in options.config_options:
            if "currentValue" in option:
                session.config.setdefault(option["id"], option["currentValue"])
        state["configOptions"] = config_options(connection, session)
    connection.keep_open(session)
    return state


def _named(items: Any) -> list[Json]:
    return [{"id": item, "name": item} if isinstance(item, str) else item for item in items]
