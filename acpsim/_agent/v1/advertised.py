"""What the agent advertises and offers, as ACP spells it."""

from itertools import compress
from operator import attrgetter
from typing import Any

from acpsim._agent.connection import Connection
from acpsim._agent.options import Options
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
    "fork_session": "fork",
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


def commands(options: Options) -> Json:
    listed = [{"name": c, "description": c} if isinstance(c, str) else c for c in options.commands]
    return {"sessionUpdate": "available_commands_update", "availableCommands": listed}


def _named(items: Any) -> list[Json]:
    return [{"id": item, "name": item} if isinstance(item, str) else item for item in items]
