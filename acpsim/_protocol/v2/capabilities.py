"""Which capability a message needs of its receiver. What cannot be read needs nothing."""

from collections.abc import Iterator
from typing import Any

from acpsim._protocol.events import field, has

_BLOCKS = {"image": "image", "audio": "audio", "resource": "embeddedContext"}


def agent_lacks(offered: Any, method: str, params: Any) -> str | None:
    return next((name for name in _needed_of_agent(method, params) if not has(offered, name)), None)


def client_lacks(offered: Any, method: str, params: Any) -> str | None:
    mode = "url" if method == "elicitation/complete" else field(str, params, "mode")
    needed = f"elicitation.{mode}" if mode in ("form", "url") else "elicitation"
    return needed if method.startswith("elicitation/") and not has(offered, needed) else None


def _needed_of_agent(method: str, params: Any) -> Iterator[str]:
    if method.startswith("session/"):
        yield "session.delete" if method == "session/delete" else "session"
    if method == "session/prompt":
        yield from (
            f"session.prompt.{_BLOCKS[k]}" for k in _types(params, "prompt") if k in _BLOCKS
        )
    elif method in ("session/new", "session/resume"):
        yield from (
            f"session.mcp.{k}" for k in _types(params, "mcpServers") if k in ("stdio", "http")
        )
        if field(list, params, "additionalDirectories"):
            yield "session.additionalDirectories"
        if prompt := field(dict, params, "systemPrompt"):
            yield "session.systemPrompt" + ".mode.override" * (prompt.get("mode") == "override")


def _types(params: Any, key: str) -> list[str]:
    return [field(str, item, "type") for item in field(list, params, key)]
