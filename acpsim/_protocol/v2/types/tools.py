"""Tool calls, and asking for permission to make one."""

from typing import Annotated, Any

from msgspec import Meta

from acpsim._protocol.shapes import (
    Bare,
    InSession,
    Lenient,
    LenientItems,
    Offer,
    Open,
    Shape,
    SkippedItems,
    Some,
    Text,
)
from acpsim._protocol.v1.types.tools import Selected, SessionOutput, TerminalOutput
from acpsim._protocol.v2.types.content import Block


class _FileChange(Shape, kw_only=True):
    file_type: Text = None
    mime_type: Text = None


class Added(_FileChange, tag_field="operation", tag="add"):
    path: str


class Deleted(Added, tag="delete"):
    pass


class Modified(Added, tag="modify"):
    pass


class Moved(Added, tag="move"):
    old_path: str


class Copied(Moved, tag="copy"):
    pass


class CustomChange(_FileChange, forbid_unknown_fields=False):
    operation: str


class FileChange(Open):
    known = Added | Deleted | Modified | Moved | Copied
    other = CustomChange


class Patch(Shape):
    format: str
    text: str


class DiffOutput(Shape, tag_field="type", tag="diff"):
    changes: SkippedItems[Some[FileChange]]
    patch: Lenient[Patch | None] = None


class BlockOutput(Shape, tag_field="type", tag="content"):
    content: Block


class Output(Open):
    known = BlockOutput | DiffOutput | TerminalOutput | SessionOutput


class Location(Shape):
    path: str
    line: Lenient[Annotated[int, Meta(ge=1)] | None] = None


class CancelOffer(Shape):
    cancel: Offer = None


class CallChange(Shape):
    tool_call_id: str
    name: Text = None
    title: Text = None
    kind: Text = None
    status: Text = None
    content: LenientItems[list[Output] | None] = None
    locations: LenientItems[list[Location] | None] = None
    raw_input: Any = None
    raw_output: Any = None
    capabilities: Lenient[CancelOffer | None] = None


class CallSubject(Shape, tag_field="type", tag="tool_call"):
    tool_call: CallChange


class CommandSubject(Shape, tag_field="type", tag="command"):
    command: str
    cwd: str
    tool_call_id: Text = None
    terminal_id: Text = None


class Subject(Open):
    known = CallSubject | CommandSubject


class Option(Shape):
    option_id: str
    name: str
    kind: str


class AskPermission(InSession):
    title: str
    options: Some[Option]
    description: Text = None
    subject: Subject | None = None


class Cancelled(Shape, tag_field="outcome", tag="cancelled"):
    pass


class CustomOutcome(Bare, forbid_unknown_fields=False):
    outcome: str


class Outcome(Open):
    known = Cancelled | Selected
    other = CustomOutcome


class Permission(Shape):
    outcome: Outcome


class InCall(InSession):
    tool_call_id: str


class InTerminal(InSession):
    terminal_id: str
