"""Scripts and options are written once, in v1's form or v2's. This spells them as v2 does."""

from collections.abc import Callable, Iterator
from typing import Any

from acpsim._agent.options import renamed
from acpsim._protocol.events import Role
from acpsim._rpc.messages import Json

CHUNKS: dict[Any, Role] = {
    "user_message_chunk": "user",
    "agent_message_chunk": "agent",
    "agent_thought_chunk": "thought",
}
_ESCAPES = dict(zip(b'\a\b\t\n\v\f\r"\\', 'abtnvfr"\\', strict=True))


def update(given: Json, name_message: Callable[[Role], str]) -> Json:
    """What is not in one of v1's forms stays as it is, however wrong."""
    match given:
        case {"sessionUpdate": str(kind)} if kind in CHUNKS and "messageId" not in given:
            return {**given, "messageId": name_message(CHUNKS[kind])}
        case {"sessionUpdate": "tool_call" | "tool_call_update"}:
            return {**tool_call(given), "sessionUpdate": "tool_call_update"}
        case {"sessionUpdate": "plan", "entries": entries, **rest}:
            plan = {"type": "items", "planId": "plan", "entries": entries}
            return {"sessionUpdate": "plan_update", "plan": plan, **rest}
        case {"sessionUpdate": "available_commands_update", "availableCommands": list(listed)}:
            return {**given, "availableCommands": commands(listed)}
        case {"sessionUpdate": "config_option_update", "configOptions": listed}:
            return {**given, "configOptions": config_options(listed)}
    return given


def config_options(listed: Any) -> Any:
    return renamed(listed, {"id": "configId", "group": "groupId"})


def commands(listed: list[Any]) -> list[Any]:
    def spelt(command: Json) -> Json:
        hint = command.get("input")
        typed = {"input": {"type": "text", **hint}} if isinstance(hint, dict) else {}
        return {"type": "command", **command, **typed}

    return [spelt(each) if isinstance(each, dict) else each for each in listed]


def tool_call(fields: Json) -> Json:
    content = fields.get("content")
    return {**fields, "content": list(map(_diff, content))} if isinstance(content, list) else fields


def _diff(item: Any) -> Any:
    match item:
        case {"type": "diff", "path": str(path), "newText": str(new), **rest}:
            old = rest.pop("oldText", None)
            change = {"operation": "add" if old is None else "modify", "path": path}
            text = "".join(_patch(_quoted(path), None if old is None else str(old), new))
            patch = {} if old == new else {"patch": {"format": "git_patch", "text": text}}
            return {"type": "diff", "changes": [change], **patch, **rest}
    return item


def _patch(path: str, old: str | None, new: str) -> Iterator[str]:
    from difflib import unified_diff
    from io import StringIO

    yield f"diff --git {path} {path}\n" + "new file mode 100644\n" * (old is None)
    named = path + "\t" * (" " in path)  # as Git ends a name that has a space
    before, after = (StringIO(text or "").readlines() for text in (old, new))
    for line in unified_diff(before, after, "/dev/null" if old is None else named, named):
        yield line if line.endswith("\n") else line + "\n\\ No newline at end of file\n"


def _quoted(path: str) -> str:
    """As Git writes a path."""
    spelt = "".join(
        f"\\{_ESCAPES[byte]}"
        if byte in _ESCAPES
        else chr(byte)
        if 32 <= byte < 127
        else f"\\{byte:03o}"
        for byte in path.encode("utf-8", "surrogatepass")
    )
    return path if spelt == path else f'"{spelt}"'
