"""What the agent advertises and offers, as v2 spells it."""

from acpsim._agent.connection import Connection
from acpsim._agent.options import Options, renamed
from acpsim._agent.steps.scope import given
from acpsim._agent.store import Session
from acpsim._agent.v1 import advertised as v1
from acpsim._agent.v2 import spelling
from acpsim._rpc.messages import Json


def initialize_result(connection: Connection) -> Json:
    options = connection.options
    return {
        "protocolVersion": 2 if options.protocol_version is None else options.protocol_version,
        "info": v1.agent_info(options),
        "capabilities": {"session": _session_capabilities(options)},
        "authMethods": auth_methods(connection),
    }


def _session_capabilities(options: Options) -> Json:
    transports = ["stdio", *(name for name in options.mcp_capabilities if name == "http")]
    system_prompt: Json = {"mode": {"override": {}}} if options.system_prompt == "override" else {}
    return given(
        prompt={name: {} for name in options.prompt_capabilities} or None,
        mcp={name: {} for name in transports},
        delete={} if options.delete_session else None,
        additionalDirectories={} if options.additional_directories else None,
        systemPrompt=system_prompt if options.system_prompt else None,
    )


def auth_methods(connection: Connection) -> list[Json]:
    def spelt(method: Json) -> Json:
        if isinstance(env := method.get("env"), dict):
            method["env"] = [{"name": name, "value": value} for name, value in env.items()]
        return {"type": "agent", **method}

    return list(map(spelt, renamed(v1.auth_methods(connection), {"id": "methodId"})))


def commands(options: Options) -> Json:
    update = v1.commands(options)
    return update | {"availableCommands": spelling.commands(update["availableCommands"])}


def config_options(connection: Connection, session: Session) -> list[Json]:
    """In v1's spelling. Modes are one more option, unless there is one for them already."""
    listed = v1.all_config_options(connection, session)
    modes = v1.modes(connection.options)
    if modes and not any(option.get("category") == "mode" for option in listed):
        about = {"id": "mode", "name": "Mode", "category": "mode", "type": "select"}
        values = renamed(modes, {"id": "value"})
        listed.insert(0, about | {"currentValue": session.mode, "options": values})
    return listed


def open_session(connection: Connection, session: Session) -> Json:
    session.version = 2
    v1.open_session(connection, session)
    return given(
        configOptions=spelling.config_options(config_options(connection, session)) or None,
        availableCommands=commands(connection.options)["availableCommands"] or None,
    )
