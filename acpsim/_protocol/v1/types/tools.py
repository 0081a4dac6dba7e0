"""Tool calls, and asking for permission to make one."""

from typing import Any, Literal, TypeAlias

from msgspec import field

from acpsim._protocol.events import ToolKind, ToolStatus
from acpsim._protocol.shapes import Bare, Count, InSession, Lenient, LenientItems, Shape, Text
from acpsim._protocol.v1.types.content import Block


class BlockOutput(Shape, tag_field="type", tag="content"):
    content: Block


class DiffOutput(Shape, tag_field="type", tag="diff"):
    path: str
    new_text: str
    old_text: Text = None


class TerminalOutput(Shape, tag_field="type", tag="terminal"):
    terminal_id: str


class SessionOutput(InSession, tag_field="type", tag="session"):
    pass


Output: TypeAlias = BlockOutput | DiffOutput | TerminalOutput | SessionOutput


class Location(Shape):
    path: str
    line: Lenient[Count | None] = None


class _Call(Shape, kw_only=True):
    tool_call_id: str
    name: Text = None
    raw_input: Any = None
    raw_output: Any = None


class Call(_Call):
    title: str
    kind: Lenient[ToolKind] = "other"
    status: Lenient[ToolStatus] = "pending"
    content: LenientItems[list[Output]] = field(default_factory=list)
    locations: LenientItems[list[Location]] = field(default_factory=list)


class CallChange(_Call):
    title: Text = None
    kind: Lenient[ToolKind | None] = None
    status: Lenient[ToolStatus | None] = None
    content: LenientItems[list[Output] | None] = None
    locations: LenientItems[list[Location] | None] = None


class Option(Shape):
    option_id: str
    name: str
    kind: Literal["allow_once", "allow_always", "reject_once", "reject_always"]


class AskPermission(InSession):
    tool_call: CallChange
    options: list[Option]


class Cancelled(Bare, tag_field="outcome", tag="cancelled"):
    pass


class Selected(Shape, tag_field="outcome", tag="selected"):
    option_id: str


class Permission(Shape):
    outcome: Cancelled | Selected
