"""What goes wrong between a client and a remote agent.

The server calls these methods of a stage, as the agent calls the others:

| Method | Gives |
|---|---|
| `on_request(refusal, what)` | a status that refuses a `connection`, `prompt` or `session stream` |
| `on_connection_id(header, name)` | the value of that header, or None |
| `on_frames(frames, line)` | the WebSocket messages for a line: text, bytes, or text in fragments |
| `on_event(writes, line)` | the writes for a line on a stream; an empty one ends the response |
| `on_crash(close_code)` | the code of a close frame; by default there is none |
| `on_crash_of_streams(is_cut)` | whether all streams are cut; else the connection's alone ends |
"""

from collections.abc import Callable
from itertools import count
from typing import Annotated, Any

from msgspec import Meta

from acpsim._fault import Stage
from acpsim.faults._making import Count, Parts, Spawns, before, fault, staged
from acpsim.steps import crash, think, tool

Status = Annotated[int, Meta(ge=400, le=599)]
CloseCode = Annotated[int, Meta(ge=1000, le=4999)]

_WEBSOCKET: Parts = {"edition": 2, "transports": ("websocket",)}
_HTTP: Parts = {"edition": 2, "transports": ("http",)}

_WORKING = think("Working on it")


@fault(
    "unspecified",
    "in mid-turn, the socket ends with no close frame",
    "Only a clean close is handled; reject every pending request whenever the socket ends.",
    outcome="error",
    **_WEBSOCKET,
)
def ws_drop(*, spawns: Spawns = None) -> Parts:
    return before(_WORKING, crash())


class _Closes(Stage):
    def on_crash(self, close_code: object) -> Any:
        self.fire()
        return self.setting


@fault(
    "unspecified",
    "in mid-turn, the socket is closed with code 1011",
    "A close is taken for a normal end; reject every pending request, and show the code.",
    outcome="error",
    **_WEBSOCKET,
)
def ws_close(code: CloseCode = 1011, *, spawns: Spawns = None) -> Parts:
    return before(_WORKING, crash()) | staged(_Closes, code)


@fault(
    "legal",
    "a tool's output is a WebSocket message above 1 MiB",
    "WebSocket libraries often close on a message over 1 MiB; raise that limit.",
    **_WEBSOCKET,
)
def ws_big_message(size: Count = 1_100_000, *, spawns: Spawns = None) -> Parts:
    return before(tool("Read a large file", kind="read", output="x" * size))


class _Fragments(Stage):
    def on_frames(self, frames: Callable[[bytes], list[Any]], line: bytes) -> list[Any]:
        self.fire()
        return [
            [each[:7], each[7:-7], each[7:][-7:]] if isinstance(each, str) else each
            for each in frames(line)
        ]


@fault(
    "legal",
    "each message comes in fragments, with pings between them",
    "Frames are taken for messages; join the fragments, and answer pings between them.",
    **_WEBSOCKET,
)
def ws_fragments(*, spawns: Spawns = None) -> Parts:
    return staged(_Fragments)


class _Binary(Stage):
    def on_frames(self, frames: Callable[[bytes], list[Any]], line: bytes) -> list[Any]:
        if self.setting.encode() not in line:
            return frames(line)
        self.fire()
        return [line]


@fault(
    "illegal",
    "an update comes as a binary message",
    "Every message is assumed to be text; ignore a binary one, and go on.",
    **_WEBSOCKET,
)
def ws_binary(*, spawns: Spawns = None) -> Parts:
    words = "This thought comes in a binary message"
    return before(think(words)) | staged(_Binary, words)


class _TwoInOne(Stage):
    _held = b""

    def on_frames(self, frames: Callable[[bytes], list[Any]], line: bytes) -> list[Any]:
        if self._held:
            self.fire()
            line, self._held = self._held + b"\n" + line, b""
        elif self.setting.encode() in line:
            self._held = line
            return []
        return frames(line)


@fault(
    "illegal",
    "two updates come in one WebSocket message",
    "A parse error ends the reading loop; log the message, and read on.",
    outcome="either",
    **_WEBSOCKET,
)
def ws_two_in_one(*, spawns: Spawns = None) -> Parts:
    words = "This thought shares a message"
    return before(think(words), think(" with this one")) | staged(_TwoInOne, words)


class _Refuses(Stage):
    def on_request(self, refusal: Callable[[str], int | None], what: str) -> Any:
        refused, status = self.setting
        if what != refused:
            return refusal(what)
        self.fire()
        return status


@fault(
    "legal",
    "the upgrade, or the first POST, is refused with 401",
    "The client waits for a connection that was refused; fail at once, and show the status.",
    outcome="error",
    edition=2,
    transports=("websocket", "http"),
)
def refuse_connect(status: Status = 401, *, spawns: Spawns = None) -> Parts:
    return staged(_Refuses, ("connection", status))


class _NoConnectionId(Stage):
    def on_connection_id(self, header: object, name: str) -> None:
        self.fire()


@fault(
    "illegal",
    "the answer to the first POST lacks Acp-Connection-Id",
    "A proxy may strip that header; check for it, and fail with its name.",
    outcome="error",
    **_HTTP,
)
def no_connection_id(*, spawns: Spawns = None) -> Parts:
    return staged(_NoConnectionId)


@fault(
    "unspecified",
    "the POST of a prompt is refused with 502",
    "The POST's status is ignored, as the answer comes on a stream; fail that request.",
    outcome="error",
    **_HTTP,
)
def post_fails(status: Status = 502, *, spawns: Spawns = None) -> Parts:
    return staged(_Refuses, ("prompt", status))


class _EndsStream(Stage):
    def on_event(self, writes: Callable[[bytes], list[bytes]], line: bytes) -> list[bytes]:
        if self.setting.encode() not in line:
            return writes(line)
        self.fire()
        return [*writes(line), b""]


@fault(
    "unspecified",
    "in mid-turn, the session's stream ends; the rest of the turn waits for a new GET",
    "Only the connection's stream is watched; open the session's again, or fail its requests.",
    outcome="either",
    **_HTTP,
)
def session_stream_ends(*, spawns: Spawns = None) -> Parts:
    words = "This stream is about to end"
    return before(think(words)) | staged(_EndsStream, words)


@fault(
    "unspecified",
    "the GET of a session's stream is refused with 404",
    "That GET runs in the background, and its error is lost; fail the session's requests.",
    outcome="error",
    **_HTTP,
)
def session_stream_refused(status: Status = 404, *, spawns: Spawns = None) -> Parts:
    return staged(_Refuses, ("session stream", status))


class _EndsOwnStream(Stage):
    def on_crash_of_streams(self, is_cut: object) -> bool:
        self.fire()
        return False


@fault(
    "unspecified",
    "in mid-turn, the connection's stream ends, and the session's stays open and silent",
    "The end of that stream is not taken for the connection's; reject every pending request.",
    outcome="error",
    **_HTTP,
)
def connection_stream_ends(*, spawns: Spawns = None) -> Parts:
    return before(_WORKING, crash()) | staged(_EndsOwnStream)


class _OddEvents(Stage):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._ids = count(1)

    def on_event(self, writes: Callable[[bytes], list[bytes]], line: bytes) -> list[bytes]:
        self.fire()
        event, *rest = writes(line)
        event = b": a comment\nevent: message\nid: %d\n%s" % (next(self._ids), event)
        event = event.replace(b"data: {", b"data: {\ndata:", 1).replace(b"\n", b"\r\n")
        size = max(7, len(event) // 256)
        return [*(event[start : start + size] for start in range(0, len(event), size)), *rest]


@fault(
    "legal",
    "events have CR LF, comments, names, ids and two data lines, and come in small pieces",
    "The stream is cut at blank lines by hand; use a parser of server-sent events.",
    **_HTTP,
)
def odd_sse(*, spawns: Spawns = None) -> Parts:
    return staged(_OddEvents)
