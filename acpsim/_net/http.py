"""HTTP/1.1 on a byte stream, for both roles."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import anyio
import h11
from anyio.abc import ByteStream

from acpsim._rpc.framing import MAX_LINE

MAX_HEAD = 64 * 1024
MAX_BODY = MAX_LINE
TOO_LARGE = f"is larger than the limit of {MAX_BODY >> 20} MiB"
TIME_TO_HANG_UP = 1

JSON = "application/json"
EVENT_STREAM = "text/event-stream"

# What a stream raises once its peer has gone.
GONE = (anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)

Headers: TypeAlias = Mapping[str, str]


class HttpError(Exception):
    """Raise it in a handler to answer with this status, and the cause."""

    def __init__(self, status: int, cause: str, headers: Headers | None = None) -> None:
        super().__init__(cause)
        self.status = status
        self.headers = headers or {}


class Channel:
    """One connection, as h11's events."""

    def __init__(self, stream: ByteStream, role: Any) -> None:
        self.stream = stream
        self.h11 = h11.Connection(role, MAX_HEAD)

    async def receive(self) -> Any:
        while (event := self.h11.next_event()) is h11.NEED_DATA:
            await self.read_more()
        return event

    async def read_more(self) -> bool:
        """Whether more came, and not the end."""
        try:
            data = await self.stream.receive()
        except anyio.EndOfStream:
            data = b""
        self.h11.receive_data(data)
        return bool(data)

    async def receive_body(self) -> bytes:
        body = bytearray()
        while isinstance(event := await self.receive(), h11.Data):
            body += event.data
            if len(body) > MAX_BODY:
                raise HttpError(413, f"the body {TOO_LARGE}")
        return bytes(body)

    async def send(self, *events: h11.Event) -> None:
        if data := b"".join([self.h11.send(event) or b"" for event in events]):
            await self.stream.send(data)


async def hang_up(stream: ByteStream) -> None:
    """Closing a socket with unread input resets it, and the peer may then lose our last words."""
    with anyio.move_on_after(TIME_TO_HANG_UP), suppress(*GONE):
        await stream.send_eof()
        async for _ in stream:
            pass


async def drop(stream: ByteStream) -> None:
    """Close at once. anyio 4.15 would shut down a socket's copies too, and keep unsent bytes."""
    if transport := getattr(stream, "_transport", None):
        transport.abort()
    await stream.aclose()


def read_headers(pairs: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
    """By their names in lower case. The values of a repeated one are joined."""
    headers: dict[str, str] = {}
    for raw, value in pairs:
        name, text = raw.decode().lower(), value.decode(errors="replace")
        headers[name] = f"{headers[name]}, {text}" if name in headers else text
    return headers


def write_headers(*layers: Headers) -> list[tuple[bytes, bytes]]:
    """A later layer overrides an earlier one. Raises h11.LocalProtocolError for a bad header."""
    named = {name.lower(): (name, value) for layer in layers for name, value in layer.items()}
    pairs = [(name.encode(), value.encode(errors="replace")) for name, value in named.values()]
    return h11.Response(status_code=200, headers=pairs).headers.raw_items()


def media_type(headers: Headers) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()
