"""How bytes and processes behave: sizes, boundaries, stderr and delays."""

from collections.abc import Callable
from typing import Any

from acpsim._fault import Send, Stage
from acpsim._protocol.v1.capabilities import OPENS_SESSION
from acpsim.faults._making import (
    COMMANDS,
    STDIO,
    Count,
    Parts,
    Seconds,
    Size,
    Spawns,
    after,
    before,
    fault,
    owes,
    staged,
    wire,
)
from acpsim.faults._rewriting import Rewriter
from acpsim.steps import (
    Steps,
    pause_stdin,
    sleep,
    stderr,
    think,
    tool,
)


def _in_output_and_result(title: str, text: str, key: str) -> Parts:
    """The result has it too, so that a client cannot get by on dropping what it cannot read."""
    output = tool(title, kind="read", output=text)
    padding = {"_meta": {f"acpsim/{key}": text}}
    return {"hooks": {"session/prompt": {"before": output, "result": padding}}}


def _log(size: int) -> Steps:
    """This many bytes on stderr. All its megabytes are one text, so that they cost no memory."""
    megabyte = ("debug: " + "." * 72 + "\n") * 12_500
    whole, rest = divmod(size, len(megabyte))
    return [stderr(text) for text in [megabyte] * whole + [megabyte[:rest]] if text]


@fault(
    "legal",
    "a tool's output and the prompt's result are lines above 64 KiB",
    "The line reader has a limit, such as asyncio's 64 KiB; read lines of any length.",
)
def big_frame(size: Size = 200_000, *, spawns: Spawns = None) -> Parts:
    return _in_output_and_result("Read a large file", "x" * size, "padding")


@fault(
    "legal",
    "a write ends inside a multi-byte character, and the read sees that boundary",
    "Each read is decoded by itself; split the bytes into lines first, then decode.",
    transports=STDIO,
)
def split_utf8(*, spawns: Spawns = None) -> Parts:
    return before(think("€5 for a café 🌍")) | wire(split_characters=True)


@fault(
    "legal",
    "messages arrive a few bytes at a time",
    "A read is taken for whole messages; keep the bytes until a newline comes.",
    transports=STDIO,
)
def trickle(size: Count = 5, *, spawns: Spawns = None) -> Parts:
    return wire(piece_size=size)


@fault(
    "legal",
    "the session/new result and an update arrive in one write",
    "A read is taken for one message, or the session is set up too late; handle each line in "
    "order, and register the session before the next.",
    conflicts=("trickle", "random-splits", "random-delays"),
    transports=STDIO,
)
def coalesce(*, spawns: Spawns = None) -> Parts:
    return after(COMMANDS, method="session/new")


@fault(
    "legal",
    "thousands of updates come with no pause",
    "A bounded queue drops updates, or each one redraws everything; apply back-pressure, and draw "
    "in batches.",
)
def burst(count: Count = 3000, *, spawns: Spawns = None) -> Parts:
    return before(think("." * count, chunk_size=1))


@fault(
    "legal",
    "1 MB goes to stderr before the reply",
    "The stderr pipe is never read, so the agent blocks; read it all along, or do not pipe it.",
    transports=STDIO,
)
def stderr_flood(size: Size = 1_000_000, *, spawns: Spawns = None) -> Parts:
    return before(_log(size))


@fault(
    "legal",
    "initialize is answered late",
    "The handshake's timeout is too short; allow a minute for a cold start.",
)
def slow_start(seconds: Seconds = 2, *, spawns: Spawns = None) -> Parts:
    return before(sleep(seconds), method="initialize")


@fault(
    "legal",
    "stdin goes unread for a while after a session opens",
    "A write or its answer is expected at once; wait for the pipe, and keep reading meanwhile.",
    transports=STDIO,
)
def slow_reader(seconds: Seconds = 2, *, spawns: Spawns = None) -> Parts:
    pause = {"after": pause_stdin(seconds)}
    return {"hooks": dict.fromkeys(OPENS_SESSION, pause)}


@fault(
    "legal",
    "writes end at points drawn from a seed",
    "A read is taken for whole messages; keep the bytes until a newline comes.",
    transports=STDIO,
)
def random_splits(seed: int = 0, *, spawns: Spawns = None) -> Parts:
    return wire(split_seed=seed)


@fault(
    "legal",
    "some messages wait up to 2 ms, as drawn from a seed",
    "The order of events rests on timing; wait for messages, not for time.",
)
def random_delays(seed: int = 0, *, spawns: Spawns = None) -> Parts:
    return wire(delay_seed=seed)


class _BackToBack(Rewriter):
    """It keeps several chunks, as a client that races them with the result may still get one."""

    _held: tuple[tuple[Send, bytes], ...] = ()

    def on_send(self, send: Send, line: bytes) -> None:
        def release_if_last() -> None:
            if self._held and self._held[-1][1] is line:
                self._release()

        sent = self.read(line)
        if self._held and sent.ending:
            self.fire()
        if sent.is_reply_chunk:
            self._release(but=2)
            self._held += ((send, line),)
            self.process.call_later(self.setting, release_if_last)
        else:
            self._release()
            send(line)

    def on_raw(self, write: Send, data: bytes) -> None:
        self._release()
        write(data)

    def _release(self, but: int = 0) -> None:
        while len(self._held) > but:
            (send, line), self._held = self._held[0], self._held[1:]
            send(line)


@fault(
    "legal",
    "the last chunks and the end of the turn arrive in one write",
    "The result overtakes updates that are still queued; handle all messages in their order, and "
    "drain the queue before the turn ends.",
    edition=2,
    transports=STDIO,
    conflicts=("trickle", "random-splits", "random-delays"),
)
def back_to_back(seconds: Seconds = 0.25, *, spawns: Spawns = None) -> Parts:
    """The last three chunks wait up to `seconds` for the next message. A crash loses them."""
    return staged(_BackToBack, seconds)


@fault(
    "legal",
    "a tool's output and the prompt's result are lines of 12 MB",
    "The line reader's limit was raised, and is still a limit; read lines of any length.",
    edition=2,
)
def huge_frame(size: Size = 12_000_000, *, spawns: Spawns = None) -> Parts:
    return _in_output_and_result("Read a huge file", "x" * size, "huge-padding")


@fault(
    "legal",
    "32 MB go to stderr before the reply",
    "A large buffer stands in for a reader; read stderr all along, and keep only its end.",
    edition=2,
    transports=STDIO,
)
def huge_stderr(size: Size = 32_000_000, *, spawns: Spawns = None) -> Parts:
    return before(_log(size))


@fault(
    "legal",
    "a tool's output and the prompt's result hold U+2028, U+2029 and U+0085, unescaped",
    "Lines are split as text, by splitlines or Node's readline; split at the byte 10 alone.",
    edition=2,
    transports=("stdio", "http"),
)
def line_separator(*, spawns: Spawns = None) -> Parts:
    return _in_output_and_result("Read a web page", "one\u2028two\u2029three\x85four", "text")


@fault(
    "legal",
    "stderr has bytes that are no UTF-8, and then more than fits its pipe",
    "The reader of stderr dies of a decoding error, and the pipe fills; decode with replacement.",
    edition=2,
    transports=STDIO,
)
def stderr_bytes(*, spawns: Spawns = None) -> Parts:
    return before(stderr(b"warning: caf\xe9 \xff\xfe\n"), _log(500_000))


class _Wrapper(Stage):
    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.process.child.wrapped = True

    def on_start(self, start: Callable[[], None]) -> None:
        self.fire()
        start()

    def on_shutdown(self, seconds: Callable[[], float | None]) -> float | None:
        return float(self.setting)


@fault(
    "legal",
    "the command is a wrapper, and its child holds the pipes and outlives it",
    "Only the wrapper is killed, or the end of the pipes is awaited; start the agent in a process "
    "group of its own, and signal the group.",
    edition=2,
    transports=STDIO,
)
def wrapper(seconds: Seconds = 60, *, spawns: Spawns = None) -> Parts:
    """The child lives `seconds` past the end of stdin, unless its process group gets a signal."""
    return staged(_Wrapper, seconds) | owes(ends_agent=True, ends_first=True)
