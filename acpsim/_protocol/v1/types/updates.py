"""The kinds of `session/update`."""

from typing import Annotated, Any, Literal, TypeAlias, get_args

from msgspec import Meta

from acpsim._protocol.shapes import (
    Bare,
    Choice,
    Count,
    InSession,
    Lenient,
    LenientItems,
    Offer,
    Shape,
    Text,
)
from acpsim._protocol.v1.types import tools
from acpsim._protocol.v1.types.content import Block
from acpsim._protocol.v1.types.settings import ConfigOptions


class _Update(Shape, tag_field="sessionUpdate"):
    pass


class UserChunk(_Update, tag="user_message_chunk"):
    content: Block
    message_id: Text = None


class AgentChunk(UserChunk, tag="agent_message_chunk"):
    pass


class ThoughtChunk(UserChunk, tag="agent_thought_chunk"):
    pass


class ToolCall(tools.Call, tag_field="sessionUpdate", tag="tool_call"):
    pass


class ToolCallChange(tools.CallChange, tag_field="sessionUpdate", tag="tool_call_update"):
    pass


class Task(Shape):
    content: str
    priority: Literal["high", "medium", "low"]
    status: Literal["pending", "in_progress", "completed"]


class Plan(_Update, tag="plan"):
    entries: LenientItems[list[Task]]


class Checklist(Shape, tag_field="type", tag="items"):
    plan_id: str
    entries: LenientItems[list[Task]]


class MarkdownPlan(Shape, tag_field="type", tag="markdown"):
    plan_id: str
    content: str
    path: Text = None


class PlanChange(_Update, tag="plan_update"):
    plan: Checklist | MarkdownPlan


class PlanRemoval(_Update, tag="plan_removed"):
    plan_id: str


class CommandInput(Shape):
    hint: str


class Command(Shape):
    name: str
    description: str
    input: Lenient[CommandInput | None] = None


class Commands(_Update, tag="available_commands_update"):
    available_commands: LenientItems[list[Command]]


class ModeChange(_Update, tag="current_mode_update"):
    current_mode_id: str


class ConfigChange(ConfigOptions, tag_field="sessionUpdate", tag="config_option_update"):
    pass


class InfoChange(_Update, tag="session_info_update"):
    title: Text = None
    updated_at: Text = None


class Cost(Shape):
    amount: float
    currency: str


class Usage(_Update, tag="usage_update"):
    used: Count
    size: Count
    cost: Lenient[Cost | None] = None


class Notice(_Update, tag="notice"):
    severity: str
    title: Annotated[str, Meta(min_length=1)]
    description: Text = None


class Compaction(_Update, tag="compaction_update"):
    compaction_id: str
    status: str
    summary: LenientItems[list[Block] | None] = None
    error: Text = None


class CompactionChunk(_Update, tag="compaction_summary_chunk"):
    compaction_id: str
    content: Block


class Failure(Bare):
    code: int
    message: str
    data: Any = None


class PlainState(Shape):
    state: str


class IdleState(PlainState, forbid_unknown_fields=False):
    """A custom stop reason may bring fields of its own."""

    stop_reason: Text = None


class FailedState(PlainState):
    stop_reason: Literal["error"]
    error: Lenient[Failure | None] = None


class CustomState(Bare, forbid_unknown_fields=False):
    state: str


class State(Choice):
    @staticmethod
    def options(value: Any) -> tuple[Any, ...]:
        match value:
            case {"state": "idle", "stopReason": "error"}:
                return (FailedState,)
            case {"state": "idle"}:
                return (IdleState,)
            case {"state": "running" | "requires_action" | "unknown"}:
                return (PlainState,)
        return (CustomState,)


class SubagentOffers(Shape):
    cancel: Offer = None


class Subagent(_Update, tag="subagent_update"):
    session_id: str
    title: Text = None
    description: Text = None
    capabilities: Lenient[SubagentOffers | None] = None
    state: Lenient[State | None] = None
    cwd: str | None = None
    additional_directories: list[str] | None = None


class Message(_Update, tag="session_message"):
    message_id: str
    sender_session_id: Text = None
    sender_message_id: Text = None
    recipient_session_id: Text = None
    recipient_message_id: Text = None
    content: LenientItems[list[Block] | None] = None


class MessageChunk(_Update, tag="session_message_chunk"):
    message_id: str
    content: Block


Update: TypeAlias = (
    UserChunk
    | AgentChunk
    | ThoughtChunk
    | ToolCall
    | ToolCallChange
    | Plan
    | PlanChange
    | PlanRemoval
    | Commands
    | ModeChange
    | ConfigChange
    | InfoChange
    | Usage
    | Notice
    | Compaction
    | CompactionChunk
    | Subagent
    | Message
    | MessageChunk
)

UPDATE_KINDS = frozenset(kind.__struct_config__.tag for kind in get_args(Update))


class SessionUpdate(InSession):
    update: Update
