"""The handshake: versions, capabilities and ways to log in."""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, field

from acpsim._protocol.shapes import (
    Choice,
    Flag,
    Lenient,
    LenientItems,
    NullAsEmpty,
    Offer,
    Shape,
    Text,
)

Version: TypeAlias = Annotated[int, Meta(ge=0, le=65535)]


class Software(Shape):
    name: str
    version: str
    title: Text = None


class FileOffers(Shape):
    read_text_file: Flag = False
    write_text_file: Flag = False


class ConfigOffers(Shape):
    boolean: Offer = None


class ClientSessionOffers(Shape):
    compaction: Lenient[dict[str, Any] | None] = None
    notices: Lenient[dict[str, Any] | None] = None
    config_options: Lenient[ConfigOffers | None] = None


class ClientAuthOffers(Shape):
    terminal: Flag = False


class ElicitationOffers(Shape):
    form: Offer = None
    url: Offer = None


class ClientOffers(Shape):
    fs: Lenient[FileOffers] = field(default_factory=FileOffers)
    terminal: Flag = False
    session: Lenient[ClientSessionOffers | None] = None
    subagents: Offer = None
    plan: Offer = None
    auth: Lenient[ClientAuthOffers] = field(default_factory=ClientAuthOffers)
    elicitation: Lenient[ElicitationOffers | None] = None


class Initialize(Shape):
    protocol_version: Version
    client_capabilities: Lenient[ClientOffers] = field(default_factory=ClientOffers)
    client_info: Lenient[Software | None] = None


class PromptOffers(Shape):
    image: Flag = False
    audio: Flag = False
    embedded_context: Flag = False


class McpOffers(Shape):
    http: Flag = False
    sse: Flag = False


class SystemPromptModes(Shape):
    override: Offer = None


class SystemPromptOffers(Shape):
    mode: Lenient[SystemPromptModes | None] = None


class AgentSessionOffers(Shape):
    list: Offer = None
    resume: Offer = None
    close: Offer = None
    delete: Offer = None
    additional_directories: Offer = None
    system_prompt: Lenient[SystemPromptOffers | None] = None


class AgentAuthOffers(Shape):
    logout: Offer = None


class AgentOffers(Shape):
    load_session: Flag = False
    prompt_capabilities: Lenient[PromptOffers] = field(default_factory=PromptOffers)
    mcp_capabilities: Lenient[McpOffers] = field(default_factory=McpOffers)
    session_capabilities: Lenient[AgentSessionOffers] = field(default_factory=AgentSessionOffers)
    auth: Lenient[AgentAuthOffers] = field(default_factory=AgentAuthOffers)


class AgentLogin(Shape):
    id: str
    name: str
    description: Text = None
    type: Any = None


class TerminalLogin(Shape):
    type: Literal["terminal"]
    id: str
    name: str
    description: Text = None
    args: NullAsEmpty[list[str]] = field(default_factory=list)
    env: NullAsEmpty[dict[str, str]] = field(default_factory=dict)


class Login(Choice):
    @staticmethod
    def options(value: Any) -> tuple[Any, ...]:
        match value:
            case {"type": "terminal"}:
                return TerminalLogin, AgentLogin
        return (AgentLogin,)


class Initialized(Shape):
    protocol_version: Version
    agent_capabilities: Lenient[AgentOffers] = field(default_factory=AgentOffers)
    auth_methods: LenientItems[list[Login]] = field(default_factory=list)
    agent_info: Lenient[Software | None] = None


class Authenticate(Shape):
    method_id: str
