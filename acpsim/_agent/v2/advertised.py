"""What the agent advertises and offers, as v2 spells it."""

from acpsim._agent.connection import Connection
from acpsim._agent.options import Options, renamed
from acpsim._agent.steps.scope import given
from acpsim._agent.store import Session
from acpsim._agent.v1 import advertised as v1
from acpsim._agent.v1 import settings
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
        fork={} if options.fork_session else None,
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
    """In v1's spelling. Modes and models are options too, unless they have one already."""
    listed, options = settings.all_config_options(connection, session), connection.options
    twins = {
        "mode": renamed(settings.modes(options), {"id": "value"}),
        "model": renamed(settings.models(options), {"modelId": "value"}),
    }
    return [
        {"id": category, "name": category.title(), "category": category, "type": "select"}
        | {"currentValue": getattr(session, category) or values[0]["value"], "options": values}
        for category, values in twins.items()
        if values and not any(option.get("category") == category for option in listed)
    ] + listed


def open_session(connection: Connection, session: Session) -> Json:
    session.version = 2
    settings.open_session(connection, session)
    return given(
        configOptions=spelling.config_options(config_options(connection, session)) or None,
        availableCommands=commands(connection.options)["availableCommands"] or None,
    )
