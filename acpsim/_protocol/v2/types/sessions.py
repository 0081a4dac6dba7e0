"""Opening and listing sessions."""

from msgspec import field

from acpsim._protocol.shapes import (
    InSession,
    LenientItems,
    NamedValue,
    NullAsEmpty,
    Open,
    Shape,
    Some,
    Text,
)
from acpsim._protocol.v2.types.content import Block
from acpsim._protocol.v2.types.settings import Command, ConfigOption


class HttpServer(Shape, tag_field="type", tag="http"):
    name: str
    url: str
    headers: NullAsEmpty[list[NamedValue]] = field(default_factory=list)


class StdioServer(Shape, tag_field="type", tag="stdio"):
    name: str
    command: str
    args: NullAsEmpty[list[str]] = field(default_factory=list)
    env: NullAsEmpty[list[NamedValue]] = field(default_factory=list)


class McpServer(Open):
    known = HttpServer | StdioServer


class SystemPrompt(Shape):
    mode: str
    content: Some[Block]


class New(Shape, kw_only=True):
    cwd: str
    additional_directories: NullAsEmpty[list[str]] = field(default_factory=list)
    mcp_servers: NullAsEmpty[list[McpServer]] = field(default_factory=list)
    system_prompt: SystemPrompt | None = None


class FromStart(Shape, tag_field="type", tag="start"):
    pass


class ReplayFrom(Open):
    known = FromStart


class Resume(New):
    session_id: str
    replay_from: ReplayFrom | None = None


class Opened(Shape, kw_only=True):
    config_options: LenientItems[list[ConfigOption]] = field(default_factory=list)
    available_commands: LenientItems[list[Command]] = field(default_factory=list)


class Created(Opened):
    session_id: str


class List(Shape):
    cwd: str | None = None
    cursor: str | None = None


class Listed(InSession):
    cwd: str
    additional_directories: NullAsEmpty[list[str]] = field(default_factory=list)
    title: Text = None
    updated_at: Text = None


class Page(Shape):
    sessions: LenientItems[list[Listed]]
    next_cursor: str | None = None


class CancelRequest(Shape):
    request_id: int | str
