"""What the model gives for one request, whatever API it will be written in."""

from collections.abc import AsyncIterator
from typing import Any

import anyio
import msgspec

from acpsim._net.http import HttpError
from acpsim._rpc.codec import encode


class Text(msgspec.Struct):
    text: str
    is_thought: bool = False
    chunk_size: int | None = None
    delay: float = 0

    async def pieces(self) -> AsyncIterator[str]:
        size = self.chunk_size or len(self.text) or 1
        for start in range(0, len(self.text), size):
            await anyio.sleep(self.delay)
            yield self.text[start : start + size]


class ToolCall(msgspec.Struct):
    """`input` is a mapping, or the text for a tool that takes free text."""

    id: str
    name: str
    input: Any

    @property
    def text(self) -> str:
        return self.input if isinstance(self.input, str) else encode(self.input).decode()


Part = Text | ToolCall


class Output(msgspec.Struct):
    """Among the parts stand pauses, in seconds, and perhaps a failure."""

    number: int
    items: list[Part | float | HttpError] = []
    stop_reason: str = "end_turn"

    async def begin(self) -> None:
        """Play what comes before the first part. A failure there can still be the status."""
        while self.items and not isinstance(self.items[0], Part):
            await _play(self.items.pop(0))

    async def play(self) -> AsyncIterator[Part]:
        for item in self.items:
            if isinstance(item, Part):
                yield item
            else:
                await _play(item)

    async def play_unstreamed(self) -> None:
        async for part in self.play():
            if isinstance(part, Text) and part.delay:
                async for _ in part.pieces():
                    pass

    @property
    def parts(self) -> list[Part]:
        return [item for item in self.items if isinstance(item, Part)]

    @property
    def ending(self) -> str:
        """`tool_use`, `end_turn`, `max_tokens` or `refusal`."""
        calls = any(isinstance(item, ToolCall) for item in self.items)
        return "tool_use" if calls else self.stop_reason

    @property
    def tokens(self) -> int:
        return estimate_tokens(sum(len(part.text) for part in self.parts))


def estimate_tokens(characters: int) -> int:
    return characters // 4 + 1


async def _play(item: object) -> None:
    if isinstance(item, HttpError):
        raise item
    assert isinstance(item, int | float)
    await anyio.sleep(item)
