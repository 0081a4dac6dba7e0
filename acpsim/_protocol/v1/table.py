"""ACP v1's methods."""

from acpsim._protocol.dialect import Method

_EMPTY = "Shape"
_SESSION = "InSession"
_TERMINAL = "workspace.InTerminal"

METHODS = {
    "initialize": Method(
        "agent", "initialization", "initialization.Initialize", "initialization.Initialized"
    ),
    "authenticate": Method("agent", "authentication", "initialization.Authenticate", _EMPTY),
    "logout": Method("agent", "authentication", _EMPTY, _EMPTY),
    "session/new": Method("agent", "session-setup", "sessions.New", "sessions.Created"),
    "session/load": Method("agent", "session-setup", "sessions.Load", "sessions.Opened"),
    "session/resume": Method("agent", "session-setup", "sessions.Resume", "sessions.Opened"),
    "session/close": Method("agent", "session-setup", _SESSION, _EMPTY),
    "session/list": Method("agent", "session-list", "sessions.List", "sessions.Page"),
    "session/delete": Method("agent", "session-delete", _SESSION, _EMPTY),
    "session/set_mode": Method("agent", "session-modes", "settings.SetMode", _EMPTY),
    "session/set_config_option": Method(
        "agent", "session-config-options", "settings.SetOption", "settings.ConfigOptions"
    ),
    "session/prompt": Method(
        "agent", "prompt-turn", "content.Prompt", "content.TurnEnd", waits=True
    ),
    "session/cancel": Method("agent", "prompt-turn", _SESSION),
    "session/update": Method("client", "prompt-turn", "updates.SessionUpdate"),
    "session/request_permission": Method(
        "client", "tool-calls", "tools.AskPermission", "tools.Permission"
    ),
    "fs/read_text_file": Method(
        "client", "file-system", "workspace.ReadFile", "workspace.FileText"
    ),
    "fs/write_text_file": Method("client", "file-system", "workspace.WriteFile", _EMPTY),
    "terminal/create": Method(
        "client", "terminals", "workspace.CreateTerminal", "workspace.Terminal"
    ),
    "terminal/output": Method("client", "terminals", _TERMINAL, "workspace.Output"),
    "terminal/wait_for_exit": Method(
        "client", "terminals", _TERMINAL, "workspace.Exit", waits=True
    ),
    "terminal/kill": Method("client", "terminals", _TERMINAL, _EMPTY),
    "terminal/release": Method("client", "terminals", _TERMINAL, _EMPTY),
    "elicitation/create": Method(
        "client", "elicitation", "elicitation.Question", "elicitation.Answer"
    ),
    "elicitation/complete": Method("client", "elicitation", "elicitation.Complete"),
    "$/cancel_request": Method("both", "cancellation", "CancelRequest"),
}

UNSTABLE = {"session/set_model": Method("agent", "session-modes", "InSession", _EMPTY)}
