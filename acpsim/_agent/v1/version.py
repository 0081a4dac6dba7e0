"""ACP v1 as the rest of the agent sees it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from acpsim._agent.request import Request
from acpsim._agent.scheduler import Work
from acpsim._agent.steps import basic, tools, workspace
from acpsim._agent.steps.scope import Scope
from acpsim._agent.v1 import advertised, client_calls, methods, settings, terminals
from acpsim._protocol.dialect import Dialect
from acpsim._protocol.events import Role, has
from acpsim._protocol.v1 import dialect
from acpsim._rpc.messages import Json
from acpsim.steps import Steps
from acpsim.steps import request as send

_CHUNKS = {
    "user": "user_message_chunk",
    "agent": "agent_message_chunk",
    "thought": "agent_thought_chunk",
}
_HISTORY = (*_CHUNKS.values(), "tool_call", "tool_call_update", "plan")
_LENT_BY = {"read_file": "fs.readTextFile", "write_file": "fs.writeTextFile", "run": "terminal"}
_SINCE_V2 = ("rewrite", "unprompted", "background", "take_prompt")
_MALFORMED = {
    "toolCall": {"toolCallId": "call-malformed", "title": "May I go on?"},
    "options": [{"name": "Allow", "kind": "allow_once"}],
}


def _refuse(name: str, scope: Scope, **args: Any) -> Work[None]:
    raise scope.cannot(f"the step {name}")


def _with_tool(
    name: str, of_client: Callable[..., Work[Any]], scope: Scope, **args: Any
) -> Work[Any]:
    """A file's or a command's step: through the client, unless the agent has its own tool."""
    options = scope.request.connection.options
    if args.get("cancellable"):
        raise scope.cannot("run(cancellable=True)")
    can_lend = not options.like or has(scope.request.connection.capabilities, _LENT_BY[name])
    if name in options.own_tools or not can_lend:
        return workspace.in_a_call(name, getattr(workspace, name), scope, **args)
    if options.tool_phases:
        return workspace.in_a_call(name, of_client, scope, **args)
    return of_client(scope, **args)


_STEPS: dict[str, Callable[..., Work[Any]]] = {
    **basic.STEPS,
    **client_calls.STEPS,
    "tool": tools.tool,
    "read_file": partial(_with_tool, "read_file", client_calls.read_file),
    "read_from_client": client_calls.read_file,
    "write_file": partial(_with_tool, "write_file", client_calls.write_file),
    "run": partial(_with_tool, "run", terminals.run),
    **{name: partial(_refuse, name) for name in _SINCE_V2},
}


class V1:
    dialect: Dialect = dialect.V1
    methods = methods.METHODS
    steps = _STEPS
    names_messages = echoes_prompts = withdraws_permissions = False
    cancelled = "failed"
    auth_methods = staticmethod(advertised.auth_methods)
    open_session = staticmethod(settings.open_session)
    config_options = staticmethod(settings.config_options)
    commands = staticmethod(advertised.commands)

    def is_history(self, update: Json) -> bool:
        return update.get("sessionUpdate") in _HISTORY

    def chunk(self, role: Role, block: Json, message_id: str | None = None) -> Json:
        chunk = {"sessionUpdate": _CHUNKS[role], "content": block}
        return chunk if message_id is None else {**chunk, "messageId": message_id}

    def tool_call(self, fields: Json, *, first: bool = False) -> Json:
        return {"sessionUpdate": "tool_call" if first else "tool_call_update", **fields}

    def permission(self, tool_call: Json, options: list[Json]) -> Json:
        return {"toolCall": tool_call, "options": options}

    def usage(self, used: int, size: int) -> Json:
        return {"sessionUpdate": "usage_update", "used": used, "size": size}

    def update_message(self, session_id: str, update: Json) -> Json:
        params = {"sessionId": session_id, "update": update}
        return {"jsonrpc": "2.0", "method": "session/update", "params": params}

    def built_in(self, request: Request, name: str) -> Steps:
        if name == "malformed":
            return send(client_calls.PERMISSION, _MALFORMED)
        if name == "read":
            return send("fs/read_text_file", {"path": request.resolve("README.md")})
        from acpsim._agent.v1.tour import tour

        return tour(request)

    def greet(self, request: Request, params: Json) -> None:
        request.connection.capabilities = params.get("clientCapabilities") or {}
