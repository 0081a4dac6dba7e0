"""ACP v2's methods."""

from acpsim._protocol.dialect import Method
from acpsim._protocol.v1 import table as v1

_EMPTY = "Shape"
_SESSION = "InSession"
_TURN = "prompt-lifecycle"

METHODS = {
    "initialize": v1.METHODS["initialize"],
    "auth/login": Method("agent", "authentication", "initialization.LogIn", _EMPTY),
    "auth/logout": Method("agent", "authentication", _EMPTY, _EMPTY),
    "session/prompt": Method("agent", _TURN, "content.Prompt", "content.Inserted", waits=True),
    "session/cancel": Method("agent", _TURN, _SESSION),
    "session/update": Method("client", _TURN, "updates.SessionUpdate"),
    "tool_call/cancel": Method("agent", "tool-calls", "tools.InCall", _EMPTY),
    "terminal/cancel": Method("agent", "tool-calls", "tools.InTerminal", _EMPTY),
    "$/cancel_request": Method("both", "cancellation", "sessions.CancelRequest"),
} | {
    # These name shapes that v2 has under the same names.
    name: v1.METHODS[name]
    for name in (
        *("session/new", "session/resume", "session/close", "session/list", "session/delete"),
        *("session/set_config_option", "session/request_permission"),
        *("elicitation/create", "elicitation/complete"),
    )
}

UNSTABLE = {name: method for name, method in v1.UNSTABLE.items() if name != "session/set_model"}
