"""Lines with every byte kept, so that what no plug changes arrives as it was written."""

from contextlib import suppress
from dataclasses import dataclass, field

from acpsim._process.pipe import Pipe
from acpsim._rpc.codec import encode
from acpsim._rpc.framing import MAX_LINE, LineSplitter
from acpsim._rpc.messages import Json, NoMessage, parse


@dataclass
class Frame:
    """A line with its end. `splits` are the offsets at which its writer split it on purpose."""

    raw: bytes
    message: Json | None = None
    splits: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, fields: Json) -> "Frame":
        message = {"jsonrpc": "2.0", **fields}
        return cls(encode(message) + b"\n", message)

    def write_to(self, pipe: Pipe) -> None:
        """Write it whole: the caller sees to it that the pipe does not grow without end."""
        if pipe.reader_closed or pipe.writer_closed:
            return
        start = 0
        for end in self.splits:
            pipe.buffer += self.raw[start:end]
            pipe.split()
            start = end
        pipe.buffer += self.raw[start:]


class Framer:
    """Cuts bytes into frames. A line past the limit is given in pieces, which are no messages."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._splits: list[int] = []
        self._overlong = False

    def feed(self, data: bytes, at_split: bool) -> list[Frame]:
        frames, start = [], 0
        while start < len(data):
            end = data.find(b"\n", start) + 1 or len(data)
            self._line += data[start:end]
            start = end
            if at_split and end == len(data):
                self._splits.append(len(self._line))
            self._overlong |= len(self._line) > MAX_LINE + len(b"\r\n")
            if self._overlong or self._line.endswith(b"\n"):
                frames.append(self._take())
        return frames

    def finish(self) -> list[Frame]:
        return [self._take()] if self._line else []

    def _take(self) -> Frame:
        frame = Frame(bytes(self._line), None, self._splits)
        self._line, self._splits = bytearray(), []
        if self._overlong:
            self._overlong = not frame.raw.endswith(b"\n")
        else:
            with suppress(NoMessage):
                for line in LineSplitter().feed(frame.raw + b"\n"):
                    frame.message = parse(line)
        return frame
