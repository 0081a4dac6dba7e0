"""Finds secrets in a text that comes in pieces."""

from collections import deque
from collections.abc import Callable

from acpsim._record.finder import Edit, Finder

# How many seconds of silence end the wait for more: as a rule, and after the signs of a secret.
HOLD = 1.0
LONG_HOLD = 30.0

_CONTEXT = 8192  # room for a private key
_MAX_HELD = 1 << 20

Settle = Callable[[list[Edit]], None]


class Stream:
    """Holds each piece until what follows can no longer make it part of a secret.

    Then it calls the piece's `settle` with the edits, counted from the start of that piece.
    """

    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self._parts: list[str] = []
        self._size = self._held_size = 0
        self._held: deque[tuple[int, int, Settle]] = deque()
        self._last_at = 0.0
        self._in_secret = False

    @property
    def holds(self) -> bool:
        return bool(self._held)

    def append(self, at: float, text: str, settle: Settle) -> None:
        """A secret's mark goes into its first piece, and the others lose their part."""
        self._parts.append(text)
        self._hold(at, self._size, self._size + len(text), settle)

    def replace(self, at: float, text: str, settle: Settle) -> None:
        """A piece that is the whole text so far."""
        if not text.startswith("".join(self._parts)):
            self.end()
        self._parts = [text]
        self._hold(at, 0, len(text), settle)

    def release(self, now: float) -> None:
        if self._held:
            silence = now - self._last_at
            undecided, is_suspect = self._undecided()
            self._settle(
                self._size if silence >= (LONG_HOLD if is_suspect else HOLD) else undecided
            )

    def hurry(self) -> None:
        """Let all go, unless it shows signs of a secret that has only begun."""
        self.release(self._last_at + HOLD + 1)

    def flush(self) -> None:
        self._settle(self._size)

    def end(self) -> None:
        self.flush()
        self._parts, self._size, self._in_secret = [], 0, False

    def _hold(self, at: float, start: int, end: int, settle: Settle) -> None:
        self._held.append((start, end, settle))
        self._last_at, self._size = at, end
        self._held_size += end - start
        if self._held_size > _MAX_HELD:
            self.release(at)

    def _undecided(self) -> tuple[int, bool]:
        tail = self._text()[-_CONTEXT:]
        start, is_suspect = self._finder.undecided(tail)
        return self._size - len(tail) + start, is_suspect

    def _text(self) -> str:
        self._parts = ["".join(self._parts)]
        return self._parts[0]

    def _settle(self, until: int) -> None:
        self._held_size = 0
        if not self._held or self._held[0][1] > until:
            return
        edits, first = self._finder.edits(self._text()), 0
        while self._held and self._held[0][1] <= until:
            start, end, settle = self._held.popleft()
            while first < len(edits) and edits[first][1] <= start:
                first += 1
            own: list[Edit] = []
            for index in range(first, len(edits) if start < end else 0):
                begin, stop, mark = edits[index]
                if begin >= end:
                    break
                goes_on = begin < start and self._in_secret
                own.append((max(begin - start, 0), min(stop, end) - start, "" if goes_on else mark))
            if start < end:
                self._in_secret = bool(own) and own[-1][1] == end - start
            settle(own)
        self._forget((self._held[0][0] if self._held else start) - _CONTEXT)

    def _forget(self, size: int) -> None:
        if size > 0:
            self._parts, self._size = [self._text()[size:]], self._size - size
            self._held = deque((a - size, b - size, settle) for a, b, settle in self._held)
