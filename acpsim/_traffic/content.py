"""Folds updates into messages and tool calls."""

from collections.abc import Iterable
from typing import Any

import msgspec

from acpsim._protocol.events import Chunk, MessageChange, Role, ToolChange, Update, field, text_of
from acpsim._rpc.messages import Json


class Message(msgspec.Struct, eq=False):
    role: Role
    blocks: list[Any] = []

    @property
    def text(self) -> str:
        return "".join(text_of(block) or "" for block in self.blocks)


class ToolCall(msgspec.Struct, eq=False):
    """`fields` are as the last change left them. A call is open until it or its turn has ended."""

    id: str
    fields: Json = {}
    is_open: bool = True

    @property
    def status(self) -> str:
        return field(str, self.fields, "status") or "pending"


class Content:
    """What some updates of one session amount to: `parts`, in the order in which they began."""

    def __init__(self, updates: Iterable[Update] = ()) -> None:
        self.parts: list[Message | ToolCall] = []
        self.calls_by_id: dict[str, ToolCall] = {}
        self._messages: dict[tuple[Role, str], Message] = {}
        for update in updates:
            self.add(update)

    @property
    def text(self) -> str:
        """What the agent said, without its thoughts."""
        return "".join(p.text for p in self.parts if isinstance(p, Message) and p.role == "agent")

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]

    def add(self, update: Update) -> None:
        if isinstance(update, Chunk):
            self._message(update).blocks.append(update.block)
        elif isinstance(update, MessageChange):
            message = self._message(update)
            message.blocks = message.blocks if update.blocks is None else list(update.blocks)
        elif isinstance(update, ToolChange) and update.id:
            self.change_call(update)

    def change_call(self, change: ToolChange) -> ToolCall:
        call = self.calls_by_id.get(change.id)
        if call is None or (change.begins and not call.is_open):  # some agents use an id again
            self.parts.append(call := ToolCall(change.id))
            self.calls_by_id[change.id] = call
        call.fields = change.applied_to(call.fields)
        call.is_open &= call.status not in ("completed", "failed", "cancelled")
        return call

    def _message(self, part: Chunk | MessageChange) -> Message:
        """The one with this id or, if there is no id, the one that is being written."""
        if part.message_id is None:
            found = self.parts[-1] if self.parts else None
        else:
            found = self._messages.get((part.role, part.message_id))
        if not isinstance(found, Message) or found.role != part.role:
            self.parts.append(found := Message(part.role))
            self._messages[part.role, part.message_id or ""] = found
        return found
