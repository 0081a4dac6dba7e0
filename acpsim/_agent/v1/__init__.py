"""How the agent speaks ACP v1."""

SESSIONLESS_METHODS = ("initialize", "authenticate", "logout", "session/list")
