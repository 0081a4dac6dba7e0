"""A conversation as many agents store it: whole messages, and each tool call as it ended."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from acpsim._agent.request import Version
from acpsim._agent.steps.scope import text_block
from acpsim._protocol.dialect import Dialect
from acpsim._protocol.events import text_of
from acpsim._rpc.messages import Json
from acpsim._traffic.content import Content, Message


def merged(updates: Iterable[Json], written_in: Dialect, version: Version) -> Iterator[Json]:
    content, first_updates = Content(), list[Json]()
    for update in updates:
        content.add(written_in.read_update(None, update))
        if len(content.parts) > len(first_updates):
            first_updates.append(update)
    for part, first in zip(content.parts, first_updates, strict=True):
        if isinstance(part, Message):
            for block in part.blocks if part.role == "user" else _joined(part.blocks):
                yield version.chunk(part.role, block, first.get("messageId"))
        else:
            yield version.tool_call(part.fields, first=True)


def _joined(blocks: list[Any]) -> Iterator[Any]:
    for is_text, run in groupby(blocks, lambda block: text_of(block) is not None):
        if is_text:
            yield text_block("".join(block["text"] for block in run))
        else:
            yield from run
