"""ACP v2 as the rest of the agent sees it."""

from acpsim._agent.request import Request
from acpsim._agent.v1.client_calls import PERMISSION
from acpsim._agent.v1.version import V1
from acpsim._agent.v2 import advertised, methods, spelling, steps
from acpsim._agent.v2.activity import Activity
from acpsim._protocol.dialect import Dialect
from acpsim._protocol.v2 import dialect
from acpsim._rpc.messages import Json
from acpsim.steps import Steps, read_file
from acpsim.steps import request as send

# These describe a moment, or the session's settings.
_NO_HISTORY = (
    *("state_update", "replay_complete", "notice", "usage_update", "session_info_update"),
    *("available_commands_update", "config_option_update"),
)
_HISTORY = tuple(dialect.V2.update_kinds().difference(_NO_HISTORY))
_MALFORMED = {"title": "May I go on?", "options": [{"name": "Allow", "kind": "allow_once"}]}


class V2(V1):
    dialect: Dialect = dialect.V2
    methods = methods.BEFORE_HANDSHAKE
    steps = V1.steps | steps.STEPS
    names_messages = echoes_prompts = withdraws_permissions = True
    cancelled = "cancelled"
    auth_methods = staticmethod(advertised.auth_methods)
    open_session = staticmethod(advertised.open_session)
    config_options = staticmethod(advertised.config_options)
    commands = staticmethod(advertised.commands)

    def __init__(self) -> None:
        self.activities: dict[str, Activity] = {}

    def is_history(self, update: Json) -> bool:
        return update.get("sessionUpdate") in _HISTORY

    def tool_call(self, fields: Json, *, first: bool = False) -> Json:
        return {"sessionUpdate": "tool_call_update", **spelling.tool_call(fields)}

    def permission(self, tool_call: Json, options: list[Json]) -> Json:
        subject = {"type": "tool_call", "toolCall": spelling.tool_call(tool_call)}
        return {"title": tool_call["title"], "subject": subject, "options": options}

    def built_in(self, request: Request, name: str) -> Steps:
        if name == "malformed":
            return send(PERMISSION, _MALFORMED)
        if name == "read":
            return read_file("README.md")
        from acpsim._agent.v2.tour import tour

        return tour(request)

    def greet(self, request: Request, params: Json) -> None:
        self.methods = methods.METHODS
        request.connection.capabilities = params.get("capabilities") or {}
