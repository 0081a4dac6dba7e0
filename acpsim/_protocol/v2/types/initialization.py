"""The handshake: versions, capabilities and ways to log in."""

from msgspec import field

from acpsim._protocol.shapes import (
    Custom,
    Lenient,
    LenientItems,
    NamedValue,
    NullAsEmpty,
    Offer,
    Open,
    Shape,
    Text,
)
from acpsim._protocol.v1.types.initialization import (
    ElicitationOffers,
    Software,
    SystemPromptOffers,
    Version,
)


class ClientAuthOffers(Shape):
    terminal: Offer = None


class ClientOffers(Shape):
    auth: Lenient[ClientAuthOffers | None] = None
    elicitation: Lenient[ElicitationOffers | None] = None


class Initialize(Shape):
    protocol_version: Version
    info: Software
    capabilities: Lenient[ClientOffers] = field(default_factory=ClientOffers)


class PromptOffers(Shape):
    image: Offer = None
    audio: Offer = None
    embedded_context: Offer = None


class McpOffers(Shape):
    stdio: Offer = None
    http: Offer = None


class SessionOffers(Shape):
    prompt: Lenient[PromptOffers | None] = None
    mcp: Lenient[McpOffers | None] = None
    delete: Offer = None
    additional_directories: Offer = None
    system_prompt: Lenient[SystemPromptOffers | None] = None


class AgentOffers(Shape):
    session: Lenient[SessionOffers | None] = None
    auth: Offer = None


class AgentLogin(Shape, tag_field="type", tag="agent"):
    method_id: str
    name: str
    description: Text = None


class TerminalLogin(AgentLogin, tag="terminal"):
    args: NullAsEmpty[list[str]] = field(default_factory=list)
    env: NullAsEmpty[list[NamedValue]] = field(default_factory=list)


class CustomLogin(Custom):
    method_id: str
    name: str


class Login(Open):
    known = AgentLogin | TerminalLogin
    other = CustomLogin


class Initialized(Shape):
    protocol_version: Version
    info: Software
    capabilities: Lenient[AgentOffers] = field(default_factory=AgentOffers)
    auth_methods: LenientItems[list[Login]] = field(default_factory=list)


class LogIn(Shape):
    method_id: str
