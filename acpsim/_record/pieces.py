"""Which texts of a message are pieces of a longer one: of a reply, a tool's output, a terminal."""

from base64 import b64encode
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, TypeAlias

from acpsim._protocol import events
from acpsim._protocol.events import field
from acpsim._rpc.messages import Json
from acpsim._traffic.exchanges import Exchange

# Agents differ in whether a tool's update has its output so far, or only what is new.
Growth: TypeAlias = Literal["appends", "replaces", "either"]


class Source(NamedTuple):
    """What a text comes from."""

    session: str | None
    kind: Literal["message", "tool", "terminal"]
    id: str


class Piece(NamedTuple):
    """`texts` are its parts, and `places` the object and the key of each in its message."""

    name: str
    growth: Growth
    places: list[tuple[Json, str]]
    texts: list[str]
    is_base64: bool = False

    def put(self, texts: list[str]) -> None:
        for (holder, key), text in zip(self.places, texts, strict=True):
            data = text.encode(errors="surrogateescape") if self.is_base64 else None
            holder[key] = text if data is None else b64encode(data).decode()


def pieces_in(exchange: Exchange) -> tuple[Source, list[Piece], bool] | None:
    """The source of the exchange's latest message, its pieces, and whether they are the last."""
    answer = exchange.answer
    match meaning := answer.meaning if answer else exchange.meaning:
        case events.TerminalState() if answer:
            pieces = _piece("output", "either", [answer.result], "output")
            return Source(meaning.session, "terminal", meaning.terminal), pieces, meaning.exited
        case events.TerminalChange():
            pieces = _terminal_output(meaning)
            return Source(meaning.session, "terminal", meaning.terminal), pieces, meaning.exited
        case events.ToolChange():
            is_over = meaning.fields.get("status") in ("completed", "failed", "cancelled")
            return Source(meaning.session, "tool", meaning.id), _tool_texts(meaning.fields), is_over
        case events.Update():
            name = meaning.kind
            if isinstance(meaning, events.MessagePart):
                name = f"{meaning.role} {meaning.message_id}"
            return Source(meaning.session, "message", name), _content(meaning.fields), False
    return None


def _content(update: Json) -> list[Piece]:
    """One block is a chunk, and a list is the whole. A tool wraps each block in another."""
    content = update.get("content")
    items = content if type(content) is list else [content]
    blocks = [field(dict, item, "content") or item for item in items]
    return _piece("content", "either" if type(content) is list else "appends", blocks, "text")


def _tool_texts(update: Json) -> list[Piece]:
    growths: dict[str, Growth] = {
        "title": "replaces",
        "rawInput": "replaces",
        "rawOutput": "either",
        "_meta": "either",
    }
    found = (_texts_under(update, key, key, growth) for key, growth in growths.items())
    return _content(update) + [piece for pieces in found for piece in pieces]


def _texts_under(holder: Json, key: str, name: str, growth: Growth) -> Iterator[Piece]:
    yield from _piece(name, growth, [holder], key)
    for inner in field(dict, holder, key):
        yield from _texts_under(holder[key], inner, f"{name}.{inner}", growth)


def _terminal_output(change: events.TerminalChange) -> list[Piece]:
    if not change.output:
        return []
    holder = change.fields["output"] if change.replaces else change.fields
    text = change.output.decode(errors="surrogateescape")
    return [
        Piece(
            "output", "either" if change.replaces else "appends", [(holder, "data")], [text], True
        )
    ]


def _piece(name: str, growth: Growth, holders: list[Any], key: str) -> list[Piece]:
    places = [(holder, key) for holder in holders if field(str, holder, key)]
    return [Piece(name, growth, places, [holder[key] for holder, _ in places])] if places else []
