"""A pipe with no I/O: a buffer of 64 KiB with two ends that can close."""

from collections import deque

CAPACITY = 64 * 1024


class Pipe:
    """A read takes whatever is there, as from an OS pipe, but stops at a deliberate split."""

    __slots__ = ("_splits", "_taken", "at_split", "buffer", "reader_closed", "writer_closed")

    def __init__(self) -> None:
        self.buffer = bytearray()
        self.reader_closed = False
        self.writer_closed = False
        self.at_split = False
        self._splits: deque[int] | None = None
        self._taken = 0  # counted only while there are splits, which are offsets from it

    def write(self, data: bytes | memoryview) -> int:
        """Add as much as fits, and say how much that was."""
        room = CAPACITY - len(self.buffer)
        if len(data) > room:
            data = data[:room]
        self.buffer += data
        return len(data)

    def split(self) -> None:
        """Make a read end after what has been written so far."""
        if self._splits is None:
            self._splits = deque()
        self._splits.append(self._taken + len(self.buffer))

    def read(self, limit: int = CAPACITY) -> bytes:
        """Take up to `limit` bytes. Afterwards `at_split` says whether a split ended them."""
        buffer, splits = self.buffer, self._splits
        self.at_split = False
        if splits:
            limit = min(limit, len(buffer), splits[0] - self._taken)
            self._taken += limit
            while splits and splits[0] == self._taken:
                splits.popleft()
                self.at_split = True
        if len(buffer) <= limit:
            data = b"" + buffer  # twice as fast as bytes(buffer)
            buffer.clear()
        else:
            data = b"" + buffer[:limit]
            del buffer[:limit]
        return data
