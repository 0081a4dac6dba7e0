"""Cuts a stream of bytes into lines."""

import re
from codecs import BOM_UTF8

MAX_LINE = 64 * 1024 * 1024

_KEPT_OF_OVERLONG = 200


class Overlong(bytes):
    """The start of a line that passed the limit. The rest is dropped."""


def cut_after_newlines(data: bytes) -> list[bytes]:
    """Every byte of `data`, in pieces that each end at most one line."""
    return re.findall(rb"[^\n]*\n|[^\n]+", data)


class LineSplitter:
    """Takes bytes in any pieces, and gives lines without their ends. Blank lines are skipped."""

    def __init__(self, limit: int = MAX_LINE) -> None:
        self._limit = limit
        self._skipping = False
        self.unfinished = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        """The lines that `data` completes. An overlong one is given as soon as it is known."""
        ended = data.split(b"\n")
        rest = ended.pop()
        lines: list[bytes] = []
        for line in ended:
            if self.unfinished or self._skipping or len(line) > self._limit:
                self._extend(line, lines)
                line = bytes(self.unfinished)
                self.unfinished.clear()
                self._skipping = False
            line = line.removeprefix(BOM_UTF8).removesuffix(b"\r")
            if line and not line.isspace():
                lines.append(line)
        if rest:
            self._extend(rest, lines)
        return lines

    def finish(self) -> list[bytes]:
        """The last line, if the stream ended without a newline."""
        return self.feed(b"\n")

    def _extend(self, piece: bytes, lines: list[bytes]) -> None:
        if self._skipping:
            return
        # The CR of a CR LF is no part of the line.
        size = len(self.unfinished) + len(piece) - (piece or self.unfinished).endswith(b"\r")
        if size <= self._limit:
            self.unfinished += piece
            return
        start = self.unfinished[:_KEPT_OF_OVERLONG] + piece[:_KEPT_OF_OVERLONG]
        lines.append(Overlong(start[:_KEPT_OF_OVERLONG]))
        self.unfinished.clear()
        self._skipping = True
