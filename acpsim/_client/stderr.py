"""The part of an agent's stderr that is kept: its start and its end."""

import codecs
from collections import deque

from acpsim._traffic.events import ProcessLog

KEPT_AT_EACH_END = 1024 * 1024  # characters


class Stderr:
    """The start goes into the transcript as it comes, and the end once it is known."""

    def __init__(self, log: ProcessLog) -> None:
        self.size = 0
        self._log = log
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._start: list[str] = []
        self._end: deque[str] = deque()
        self._size_of_end = 0

    @property
    def text(self) -> str:
        return "".join(self._start) + self._rest()

    @property
    def dropped(self) -> int:
        return max(self.size - 2 * KEPT_AT_EACH_END, 0)

    def add(self, data: bytes) -> None:
        text = self._decode(data, final=not data)
        room = max(KEPT_AT_EACH_END - self.size, 0)
        self.size += len(text)
        if first := text[:room]:
            self._start.append(first)
            self._log.add("agent", "stderr", first)
        if later := text[room:]:
            self._end.append(later)
            self._size_of_end += len(later)
            while self._size_of_end - len(self._end[0]) >= KEPT_AT_EACH_END:
                self._size_of_end -= len(self._end.popleft())

    def finish(self) -> None:
        self.add(b"")
        if rest := self._rest():
            self._log.add("agent", "stderr", rest)

    def _rest(self) -> str:
        gap = f"\n[acpsim dropped {self.dropped:,} characters of stderr here]\n"
        return (gap if self.dropped else "") + "".join(self._end)[-KEPT_AT_EACH_END:]
