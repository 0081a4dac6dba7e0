"""Typed events: what a message means, in whatever version it was written.

They are read from messages that may be malformed. What cannot be read is empty or None.
"""

from typing import Any, Literal, TypeAlias

import msgspec

from acpsim._rpc.messages import Json

Role: TypeAlias = Literal["user", "agent", "thought"]
ToolKind: TypeAlias = Literal[
    "read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode", "other"
]
ToolStatus: TypeAlias = Literal["pending", "in_progress", "completed", "failed"]
StopReason: TypeAlias = Literal[
    "end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled"
]
Opening: TypeAlias = Literal["new", "load", "resume", "fork"]


class Meaning(msgspec.Struct, gc=False):
    session: str | None


class Handshake(Meaning):
    """What a side says of itself: the client in its first request, the agent in its answer."""

    version: int | None
    capabilities: Json


class OpenSession(Meaning):
    how: Opening
    cwd: str


class Prompt(Meaning):
    """One that repeats the `key` of an earlier one is a retry."""

    blocks: list[Any]
    key: str = ""


class Cancel(Meaning):
    pass


class CloseSession(Meaning):
    pass


class TurnEnded(Meaning):
    stop_reason: str | None


class Accepted(Meaning):
    """A prompt is in the conversation as this message, and its work may be yet to come."""

    message_id: str


class Update(Meaning):
    """News of a session. `fields` is the update as it was sent, and `kind` its word for itself."""

    kind: str
    fields: Json


class WorkState(Update):
    """The session works, or has stopped working. Background work outlives a cancel."""

    works: bool
    stop_reason: str | None
    error: Json | None
    has_background: bool = False


class Chunk(Update):
    """One more content block of a message. Only a message that can be changed later has an id."""

    role: Role
    block: Any
    message_id: str | None = None


class MessageChange(Update):
    """Creates a message, or replaces its blocks if they are given."""

    role: Role
    blocks: list[Any] | None
    message_id: str | None


MessagePart = Chunk | MessageChange


class ToolChange(Update):
    """Sets fields of a tool call. If it `begins` one, the id of a finished call names a new one."""

    id: str
    begins: bool
    changes: Json

    def applied_to(self, fields: Json) -> Json:
        return fields | self.changes


class TerminalChange(Update):
    """News of a command that the agent runs itself. `output` is more, unless it `replaces`."""

    terminal: str
    command: str
    output: bytes
    replaces: bool
    exited: bool
    code: Any


class Subagent(Update):
    child: str
    cwd: str


class Question(Meaning):
    """Something that the client's user must answer."""


class AskPermission(Question):
    tool: ToolChange
    options: list[Any]


class Decision(Meaning):
    granted: bool


class FileAccess(Meaning):
    """A request to read or write a file, or the answer to one."""

    path: str
    writes: bool
    content: str


class RunCommand(Meaning):
    argv: list[str]


class UseTerminal(Meaning):
    terminal: str
    kills: bool


class TerminalState(Meaning):
    """What the agent has learnt of a command. A signal ends one with no `code`."""

    terminal: str
    output: str = ""
    exited: bool = False
    code: Any = None


def text_of(block: Any) -> str | None:
    """The text of a content block, or None if it is of another type, or broken."""
    match block:
        case {"type": "text", "text": str(text)}:
            return text
    return None


def session_of(params: Any) -> str | None:
    session_id = params.get("sessionId") if isinstance(params, dict) else None
    return session_id if isinstance(session_id, str) else None


def has(capabilities: Any, name: str) -> bool:
    """Whether a dotted name, such as `fs.readTextFile`, is advertised: as true or an object."""
    for key in name.split("."):
        capabilities = capabilities.get(key) if isinstance(capabilities, dict) else None
    return capabilities is True or isinstance(capabilities, dict)


def field(kind: type[Any], value: Any, *keys: str) -> Any:
    """What the keys lead to, if it is of this type; or else the type's empty value."""
    for key in keys:
        value = value.get(key) if type(value) is dict else None
    return value if type(value) is kind else kind()
