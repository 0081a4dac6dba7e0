"""A process's stdout and stderr: what waits for room in the pipes, and what the transcript saw."""

import re
from collections import deque

import msgspec

from acpsim._agent.mischief import Mischief
from acpsim._agent.scheduler import Scheduler, Signal, Work, forever
from acpsim._agent.shaping import shaper_for
from acpsim._fault import HEALTHY, Moment
from acpsim._process.child import SIGPIPE, Child
from acpsim._process.pipe import CAPACITY, Pipe
from acpsim._rpc.framing import LineSplitter
from acpsim._traffic.events import Event, ProcessLog


class _Frame(msgspec.Struct):
    """Bytes on their way. `lines` pairs each event with where in `data` its line ends."""

    data: bytes
    lines: list[tuple[Event, int]]
    written: int = 0


class Output:
    """Writing never blocks: what does not fit waits in a backlog, and steps wait on `drained`."""

    def __init__(
        self, child: Child, log: ProcessLog, scheduler: Scheduler, mischief: Mischief
    ) -> None:
        self._child = child
        self._log = log
        self._scheduler = scheduler
        self._mischief = mischief
        self._wire = mischief.wire
        self._shaper = None if self._wire is HEALTHY else shaper_for(mischief)
        self.watched = self._wire.exit_point is not None
        self._stdout = child.stdout
        # Whether writing a message takes more than adding it to the pipe.
        self._careful = self._shaper is not None or self._wire.line_end != b"\n"
        self._backlog: deque[_Frame] = deque()
        self.room: dict[Pipe, Signal] = {}
        self._splitter = LineSplitter()
        self._messages = 0
        self.drained: Signal | None = None
        self.exit_code: int | None = None

    @property
    def blocked(self) -> bool:
        return bool(self._backlog or self.room)

    def send(self, line: bytes) -> None:
        """Write one message."""
        watched, pipe = self.watched, self._stdout
        if watched and (self.reached("before") or self.reached("inside", line[: len(line) // 2])):
            return
        buffer = pipe.buffer
        if (
            self.drained
            or self._careful
            or pipe.reader_closed
            or len(buffer) + len(line) >= CAPACITY
        ):
            self._mischief.took_effect("line_end")
            self._write(line + self._wire.line_end)
        else:
            self._log.add("agent", "line", line)
            buffer += line + b"\n"
        if watched:
            self.reached("after")

    def send_raw(self, data: bytes) -> None:
        """Write any bytes. Each line that they end counts as a message, as in the transcript."""
        for piece in re.findall(rb"[^\n]*\n|[^\n]+", data) if self.watched else [data]:
            if not piece.endswith(b"\n") or not (self._splitter.unfinished + piece).strip():
                self._write(piece)
            elif not self.reached("before") and not self.reached(
                "inside", piece[: len(piece) // 2]
            ):
                self._write(piece)
                self.reached("after")

    def _write(self, data: bytes) -> None:
        """The transcript gets the lines that a reader would make of them."""
        if not data or self.exit_code is not None or self._stdout.writer_closed:
            return
        frame, start = _Frame(data, []), 0
        while start < len(data):
            end = data.find(b"\n", start) + 1 or len(data)
            for line in self._splitter.feed(data[start:end]):
                frame.lines.append((self._log.add("agent", "line", line), end - 1))
            start = end
        self._careful |= bool(self._splitter.unfinished)
        self._backlog.append(frame)
        if not self.drained:
            self.drained = Signal()
            self._scheduler.start(self._drain(self.drained))

    def write_stderr(self, text: str) -> Work[None]:
        self._log.add("agent", "stderr", text)
        data = memoryview(text.encode("utf-8", "backslashreplace"))
        pipe = self._child.stderr
        while not pipe.reader_closed and (data := data[pipe.write(data) :]):
            yield self.room.setdefault(pipe, Signal())

    def last_words(self, text: str) -> None:
        """Write as much to stderr as fits."""
        self._log.add("agent", "stderr", text)
        self._child.stderr.write(text.encode("utf-8", "backslashreplace"))

    def close_stdout(self) -> Work[None]:
        while self.drained:
            yield self.drained
        if not self._stdout.writer_closed:
            self._log_unfinished(whole=True)
            self._log.add("agent", "eof")
            self._stdout.writer_closed = self._careful = True

    def exit_when_flushed(self, code: int) -> None:
        """Take no more output, and end the process once the backlog has gone into the pipe."""
        if self.exit_code is None:
            self.exit_code = code
            if not self._backlog:
                self._child.exit(code)

    def reached(self, moment: Moment, last_bytes: bytes = b"") -> bool:
        """Count a message in either direction, and exit if a fault says so at this moment."""
        point = self._wire.exit_point
        self._messages += moment == "before"
        if point is None or point[1] != self._messages or point[0] != moment:
            return False
        self._mischief.took_effect("exit_point")
        self._write(last_bytes)
        self.exit_when_flushed(point[2])
        return True

    def poll(self) -> None:
        """Wake whatever waits for room that a read has freed."""
        for pipe in [p for p in self.room if len(p.buffer) < CAPACITY or p.reader_closed]:
            self.room.pop(pipe).set()

    def on_exit(self, code: int) -> None:
        """Mark what never reached the pipe as cut, and hold every step that would write more."""
        self.exit_code = code
        self.drained = Signal()
        for frame in self._backlog:
            for event, end in frame.lines:
                if (missing := end - frame.written) > 0:
                    event.kind, event.data = "cut", event.data[:-missing]
        self._backlog.clear()
        if self._splitter.unfinished:
            self._log_unfinished(whole=code == 0)

    def _log_unfinished(self, *, whole: bool) -> None:
        for line in self._splitter.finish():
            self._log.add("agent", "line" if whole else "cut", line)

    def _drain(self, drained: Signal) -> Work[None]:
        pipe = self._stdout
        while self._backlog:
            frame = self._backlog[0]
            pause, splits = self._shaper.shape(frame.data) if self._shaper else (0, [])
            if pause:
                yield self._scheduler.timer(pause)
            for end in (*splits, len(frame.data)):
                yield from self._write_up_to(frame, end)
                if end < len(frame.data):
                    pipe.split()
            self._backlog.popleft()
        if self.exit_code is not None:
            self._child.exit(self.exit_code)
        else:
            self.drained = None
            drained.set()

    def _write_up_to(self, frame: _Frame, end: int) -> Work[None]:
        child, pipe = self._child, self._stdout
        while not pipe.reader_closed:
            frame.written += pipe.write(memoryview(frame.data)[frame.written : end])
            if frame.written == end:
                return
            yield self.room.setdefault(pipe, Signal())
        # A client that has closed both pipes is shutting down, and is owed no bad exit code.
        child.exit(0 if child.stdin.writer_closed else -SIGPIPE)
        yield from forever()
