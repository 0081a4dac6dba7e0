"""ACP v1's methods."""

from acpsim._protocol.dialect import Handler, Method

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

_UNSTABLE: dict[Handler, str] = {
    "agent": "session/fork session/set_model session/set_title session/options session/status "
    "session/archive session/unarchive auth/status providers/list providers/set providers/disable "
    "proxy/initialize",
    "client": "auth/status_update mcp/connect mcp/disconnect",
    "both": "mcp/message proxy/successor",
}
# Of these, only the side that handles them is relied on.
UNSTABLE = {
    name: Method(side, "extensibility", _EMPTY, _EMPTY)
    for side, names in _UNSTABLE.items()
    for name in names.split()
}

# Its fields and updates, and `models`, which was there long enough to be widespread.
UNSTABLE_PARTS = (
    r"result\.(usage|models|sessions\[\d+\]\.archived)|params\.(configOptions|archived)"
    r"|result\.(agentC|c)apabilities\.(providers|auth\.status|(mcpCapabilities|session\.mcp)\.acp"
    r"|session(Capabilities)?\.(fork|archive|status|options|title))"
    r"|params\.(clientC|c)apabilities\.session\.(promptSuggestions|cursors)"
    r"|params\.update\.(state\.)?usage|prompt_suggestions_update|cursor_update"
)
