"""Reads what a client has printed."""

import json
import re
from collections.abc import Sequence
from functools import cached_property

from acpsim._base.errors import printable, shorten

_STYLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_TRACEBACK = "Traceback (most recent call last):"
_CRASHES = {
    "Node.js": r"Node\.js v\d+",
    "Deno": r"error: Uncaught ",
    "Bun": r"Bun v\d+",
    "Rust": r"thread '.*panicked at",
    "Go": r"goroutine \d+ \[running\]",
    "Java": r'Exception in thread "',
    ".NET": r"Unhandled [Ee]xception[.:]",
    "Ruby": r"\S+:\d+:in [`'].*\(\S+\)$",
    "C++": r"terminate called after throwing",
}
_END = 1 << 16


class Output:
    def __init__(self, stdout: str, stderr: str) -> None:
        self.stdout, self.stderr = stdout, stderr

    def has(self, *pieces: str, on_stdout: bool = False) -> bool:
        """Whether these come in order, as they are or as JSON. Colours and spaces do not count."""
        forms = [[_bare(p) for p in pieces], [_bare(json.dumps(p)[1:-1]) for p in pieces]]
        if any(_in_order(form, self._bare_stdout) for form in forms):
            return True
        return not on_stdout and any(_in_order(form, self._bare_stderr) for form in forms)

    def words(self) -> set[str]:
        text = _STYLE.sub("", f"{self.stdout[-_END:]} {self.stderr[-_END:]}")
        return set(re.findall(r"(?<![\w/-])[^\W\d]{3,}(?![\w/-])", text.lower()))

    def last_words(self, *, of_stdout: bool = False) -> str:
        """What to append to a sentence: the end of the output, by default of stderr."""
        streams = (self.stdout, self.stderr) if of_stdout else (self.stderr, self.stdout)
        if not (text := next((stream for stream in streams if stream.strip()), None)):
            return "; it printed nothing"
        words = " ".join(_STYLE.sub("", text.rstrip()[-2000:]).split())
        return f'; its output ends "{"…" * (len(words) > 100)}{printable(words[-100:])}"'

    def last_lines(self) -> list[str]:
        """The end of stderr."""
        lines = _STYLE.sub("", self.stderr[-_END:]).splitlines()
        return [printable(shorten(line, 200)) for line in lines if line.strip()][-5:]

    def crashed_runtime(self) -> str | None:
        """The runtime whose report of an uncaught exception is at the end of stderr."""
        end = _STYLE.sub("", self.stderr[-_END:]).rstrip()
        if _TRACEBACK in end:
            # A traceback that was only logged is followed by the client's own message.
            lines = end.rpartition(_TRACEBACK)[2].splitlines()
            if sum(bool(line[:1].strip()) for line in lines) <= 1 or lines[-1].startswith(" "):
                return "Python"
        found = (name for name, mark in _CRASHES.items() if re.search(f"^{mark}", end, re.M))
        return next(found, None)

    @cached_property
    def _bare_stdout(self) -> str:
        return _bare(self.stdout)

    @cached_property
    def _bare_stderr(self) -> str:
        return _bare(self.stderr)


def _bare(text: str) -> str:
    return "".join(_STYLE.sub("", text).split())


def _in_order(pieces: Sequence[str], text: str) -> bool:
    at = 0
    for piece in pieces:
        if (found := text.find(piece, at)) < 0:
            return False
        at = found + len(piece)
    return True
