"""A conversation's messages, their size, and their file."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal

import msgspec

from acpsim._base.errors import InputError, shorten, suggestion
from acpsim._files import MIB, write_atomically
from acpsim._files.document import MAX_JSON_SIZE, Node, load_document, parse_document
from acpsim._process.spawn import StrPath
from acpsim._protocol.events import text_of
from acpsim._rpc.codec import encode
from acpsim._rpc.messages import Json
from acpsim._traffic.content import Content, ToolCall
from acpsim._transcript.transcript import Transcript

FORMAT = "acpsim-conversation"
VERSION = 1

_ROLES = ("user", "agent", "tool")


class Message(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a user or an agent said, or one tool call.

    `agent` is who spoke, used the tool or, for a user's message, was spoken to. `data` is a tool
    call as its last update left it, or a content block that is no text, such as an image.
    """

    role: Literal["user", "agent", "tool"]
    text: str = ""
    agent: str | None = None
    data: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.role not in _ROLES:
            raise InputError(f"unknown role {self.role!r}{suggestion(self.role, _ROLES)}")
        for name, kind in (("text", str), ("agent", str | None), ("data", dict | None)):
            if not isinstance(getattr(self, name), kind):
                shown = shorten(repr(getattr(self, name)))
                raise InputError(f"a message's {name} cannot be {shown}")


@dataclass(frozen=True)
class Size:
    """How many messages there are, and the sum of their sizes as compact UTF-8 JSON."""

    messages: int
    bytes: int


@dataclass(frozen=True)
class Metrics:
    """A size before and after something happened."""

    before: Size
    after: Size

    @property
    def difference(self) -> Size:
        """After minus before, so negative where something shrank."""
        return Size(
            self.after.messages - self.before.messages, self.after.bytes - self.before.bytes
        )

    def __str__(self) -> str:
        before, after, difference = self.before, self.after, self.difference
        return (
            f"{before.messages} -> {after.messages} messages ({difference.messages:+}), "
            f"{before.bytes} -> {after.bytes} bytes ({difference.bytes:+})"
        )


@dataclass(frozen=True, init=False)
class Conversation:
    """Messages in their order."""

    messages: tuple[Message, ...]

    def __init__(self, messages: Iterable[Message] = ()) -> None:
        listed = tuple(messages) if isinstance(messages, Iterable) else (messages,)
        for message in listed:
            if not isinstance(message, Message):
                raise InputError(f"expected a list of Message, but found {shorten(repr(message))}")
        object.__setattr__(self, "messages", listed)

    @property
    def size(self) -> Size:
        """How many messages and bytes it has."""
        return Size(len(self.messages), sum(len(encode(message)) for message in self.messages))

    @classmethod
    def load(cls, path: StrPath) -> Conversation:
        """Read a file that `save` wrote, or its like in YAML. No agent is started."""
        return _read(load_document(path))

    @classmethod
    def from_transcript(cls, transcript: Transcript, agent: str = "agent") -> Conversation:
        """The turns of a transcript in the order of their prompts, as those of one `agent`.

        Updates outside a turn, such as a load's replay, are left out.
        """
        messages: list[Message] = []
        for turn in transcript._traffic.turns:
            messages += _said("user", agent, turn.blocks) + messages_of_turn(agent, turn.content())
        return cls(deepcopy(messages))

    def save(self, path: StrPath) -> None:
        """Write versioned JSON, whole or not at all. What `load` would refuse is not written."""
        try:
            messages = msgspec.to_builtins(self.messages)
            document = {"format": FORMAT, "version": VERSION, "messages": messages}
            text = json.dumps(document, indent=2, ensure_ascii=False, allow_nan=False) + "\n"
            data = text.encode(errors="backslashreplace")  # which spells a lone surrogate in JSON
            if len(data) > MAX_JSON_SIZE:
                raise InputError(f"it is larger than the limit of {MAX_JSON_SIZE // MIB} MiB")
            parse_document(data.decode(), os.fspath(path))
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"cannot save the conversation as {path}: {error}") from None
        write_atomically(path, data)


class _File(msgspec.Struct):
    messages: list[Message]
    version: int = VERSION
    format: str = FORMAT


def _read(root: Node) -> Conversation:
    stated = root.get("format")
    if stated is not None and stated.read(str) != FORMAT:
        raise stated.expected(repr(FORMAT))
    root.check_version(VERSION)
    return Conversation(root.read(_File).messages)


def messages_of_turn(agent: str, content: Content) -> list[Message]:
    """What an agent said, with each tool call where it began. Its thoughts stay out."""
    messages: list[Message] = []
    blocks: list[Any] = []
    for part in content.parts:
        if isinstance(part, ToolCall):
            tool = Message("tool", agent=agent, data=part.fields)
            messages += [*_said("agent", agent, blocks), tool]
            blocks = []
        elif part.role == "agent":
            blocks += part.blocks
    return messages + _said("agent", agent, blocks)


def _said(role: Literal["user", "agent"], agent: str, blocks: list[Any]) -> list[Message]:
    """An agent's texts are chunks of one message, and a user's are its paragraphs."""

    def is_text(block: Json) -> bool:
        return text_of(block) is not None

    messages = []
    for are_texts, group in groupby((b for b in blocks if isinstance(b, dict)), is_text):
        if not are_texts:
            messages += [Message(role, agent=agent, data=block) for block in group]
        elif text := ("\n" if role == "user" else "").join(block["text"] for block in group):
            messages.append(Message(role, text, agent))
    return messages
