"""The client's files and terminals."""

from msgspec import field

from acpsim._protocol.shapes import (
    Count,
    InSession,
    Lenient,
    NamedValue,
    NullAsEmpty,
    Shape,
    Text,
)


class ReadFile(InSession):
    path: str
    line: Count | None = None
    limit: Count | None = None


class FileText(Shape):
    content: str


class WriteFile(InSession):
    path: str
    content: str


class CreateTerminal(InSession):
    command: str
    args: NullAsEmpty[list[str]] = field(default_factory=list)
    env: NullAsEmpty[list[NamedValue]] = field(default_factory=list)
    cwd: str | None = None
    output_byte_limit: Count | None = None


class Terminal(Shape):
    terminal_id: str


class InTerminal(InSession):
    terminal_id: str


class Exit(Shape):
    exit_code: Lenient[Count | None] = None
    signal: Text = None


class Output(Shape):
    output: str
    truncated: bool
    exit_status: Lenient[Exit | None] = None
