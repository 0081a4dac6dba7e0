"""Opening and listing sessions."""

from typing import Any, Literal

from msgspec import field

from acpsim._protocol.shapes import (
    Choice,
    InSession,
    Lenient,
    LenientItems,
    NamedValue,
    NullAsEmpty,
    Shape,
    Text,
)
from acpsim._protocol.v1.types.content import Block
from acpsim._protocol.v1.types.settings import ConfigOption, Modes


class RemoteServer(Shape):
    type: Literal["http", "sse"]
    name: str
    url: str
    headers: NullAsEmpty[list[NamedValue]]


class StdioServer(Shape):
    name: str
    command: str
    args: NullAsEmpty[list[str]]
    env: NullAsEmpty[list[NamedValue]]
    type: Any = None


class AcpServer(Shape):
    """MCP over ACP, which is unstable."""

    type: Literal["acp"]
    name: str
    server_id: Text = None
    id: Text = None  # what `serverId` was called at first


class McpServer(Choice):
    @staticmethod
    def options(value: Any) -> tuple[Any, ...]:
        match value:
            case {"type": "http" | "sse"}:
                return RemoteServer, StdioServer
            case {"type": "acp"}:
                return AcpServer, StdioServer
        return (StdioServer,)


class SystemPrompt(Shape):
    mode: str
    content: list[Block]


class _Open(Shape, kw_only=True):
    cwd: str
    additional_directories: NullAsEmpty[list[str]] = field(default_factory=list)
    system_prompt: SystemPrompt | None = None


class New(_Open):
    mcp_servers: NullAsEmpty[list[McpServer]]


class Load(New):
    session_id: str


class Resume(_Open):
    session_id: str
    mcp_servers: NullAsEmpty[list[McpServer]] = field(default_factory=list)


class Opened(Shape, kw_only=True):
    modes: Lenient[Modes | None] = None
    config_options: LenientItems[list[ConfigOption] | None] = None


class Created(Opened):
    session_id: str


class List(Shape):
    cwd: str | None = None
    cursor: str | None = None


class Listed(InSession):
    cwd: str
    additional_directories: LenientItems[list[str]] = field(default_factory=list)
    title: Text = None
    updated_at: Text = None


class Page(Shape):
    sessions: LenientItems[list[Listed]]
    next_cursor: Text = None
