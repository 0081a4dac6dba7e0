"""The kinds of `session/update`."""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta

from acpsim._protocol.shapes import (
    Bare,
    Choice,
    Custom,
    InSession,
    Lenient,
    LenientItems,
    Open,
    Shape,
    SkippedItems,
    Text,
)
from acpsim._protocol.v1.types import updates as v1
from acpsim._protocol.v1.types.tools import TerminalOutput
from acpsim._protocol.v2.types import tools
from acpsim._protocol.v2.types.content import Block
from acpsim._protocol.v2.types.settings import Command, ConfigOptions

_Cells: TypeAlias = Annotated[int, Meta(ge=1, le=65535)]


class _Update(Shape, tag_field="sessionUpdate"):
    pass


class UserChunk(_Update, tag="user_message_chunk"):
    message_id: str
    content: Block


class AgentChunk(UserChunk, tag="agent_message_chunk"):
    pass


class ThoughtChunk(UserChunk, tag="agent_thought_chunk"):
    pass


class MessageChunk(UserChunk, tag="session_message_chunk"):
    pass


class UserMessage(_Update, tag="user_message"):
    message_id: str
    content: LenientItems[list[Block] | None] = None


class AgentMessage(UserMessage, tag="agent_message"):
    pass


class Thought(UserMessage, tag="agent_thought"):
    pass


class Message(UserMessage, tag="session_message"):
    sender_session_id: Text = None
    sender_message_id: Text = None
    recipient_session_id: Text = None
    recipient_message_id: Text = None


class CallInBackground(Shape, tag_field="type", tag="tool_call"):
    tool_call_id: str


class SubagentInBackground(InSession, tag_field="type", tag="subagent"):
    pass


class Background(Open):
    known = TerminalOutput | CallInBackground | SubagentInBackground


class PlainState(Shape):
    state: str
    background: Lenient[list[Background] | None] = None
    session_update: Any = None


class IdleState(PlainState, forbid_unknown_fields=False):
    """A custom stop reason may bring fields of its own."""

    stop_reason: Text = None


class FailedState(PlainState, kw_only=True):
    stop_reason: Literal["error"]
    error: Lenient[v1.Failure | None] = None


class State(Choice):
    @staticmethod
    def options(value: Any) -> tuple[Any, ...]:
        ours = {v1.PlainState: PlainState, v1.IdleState: IdleState, v1.FailedState: FailedState}
        return tuple(ours.get(option, option) for option in v1.State.options(value))


class ToolCallChange(tools.CallChange, tag_field="sessionUpdate", tag="tool_call_update"):
    pass


class ToolCallChunk(_Update, tag="tool_call_content_chunk"):
    tool_call_id: str
    content: tools.Output


class Snapshot(Shape):
    data: str


class Exit(Shape):
    exit_code: Lenient[int | None] = None
    signal: Text = None


class Size(Shape):
    cols: _Cells
    rows: _Cells


class Terminal(_Update, tag="terminal_update"):
    terminal_id: str
    command: Text = None
    cwd: Text = None
    output: Lenient[Snapshot | None] = None
    exit_status: Lenient[Exit | None] = None
    size: Lenient[Size | None] = None
    capabilities: Lenient[tools.CancelOffer | None] = None


class TerminalChunk(_Update, tag="terminal_output_chunk"):
    terminal_id: str
    data: str


class Task(Shape):
    content: str
    priority: str
    status: str


class Checklist(Shape, tag_field="type", tag="items"):
    plan_id: str
    entries: SkippedItems[list[Task]]


class CustomPlan(Custom):
    plan_id: str


class Plan(Open):
    known = Checklist | v1.MarkdownPlan
    other = CustomPlan


class PlanChange(_Update, tag="plan_update"):
    plan: Plan


class Commands(_Update, tag="available_commands_update"):
    available_commands: SkippedItems[list[Command]]


class ConfigChange(ConfigOptions, tag_field="sessionUpdate", tag="config_option_update"):
    pass


class Compaction(_Update, tag="compaction_update"):
    compaction_id: str
    status: Text = None
    summary: LenientItems[list[Block] | None] = None
    error: Text = None


class CompactionChunk(_Update, tag="compaction_summary_chunk"):
    compaction_id: str
    content: Block


class ReplayComplete(_Update, tag="replay_complete"):
    pass


class Subagent(v1.Subagent, tag="subagent_update"):
    state: Lenient[State | None] = None  # type: ignore[assignment]


class CustomUpdate(Bare, forbid_unknown_fields=False):
    session_update: str


class Update(Open):
    known = (
        (UserChunk | AgentChunk | ThoughtChunk | MessageChunk)
        | (UserMessage | AgentMessage | Thought | Message)
        | (ToolCallChange | ToolCallChunk | Terminal | TerminalChunk)
        | (PlanChange | v1.PlanRemoval | Commands | ConfigChange | v1.InfoChange | v1.Usage)
        | (v1.Notice | Compaction | CompactionChunk | ReplayComplete | Subagent)
    )
    other = CustomUpdate

    @classmethod
    def options(cls, value: Any) -> tuple[Any, ...]:
        match value:
            case {"sessionUpdate": "state_update"}:  # a union with a second tag
                return State.options(value)
        return super().options(value)


UPDATE_KINDS = Update.tags | {"state_update"}


class SessionUpdate(InSession):
    update: Update
