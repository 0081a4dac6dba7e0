"""Finds what a text must not show: secrets of a shape, secrets that are known, and the home."""

import os
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import TypeAlias

from acpsim._base.match import REDACTED
from acpsim._record.assignments import find_assigned
from acpsim._record.secret_names import looks_random
from acpsim._record.secret_shapes import STARTS, Span, find_shapes, fold
from acpsim._rpc.codec import encode

# A start, an end, and what takes the place of the text between them.
Edit: TypeAlias = tuple[int, int, str]

MIN_KNOWN = 8  # a shorter value would be found in ordinary text
_MIN_SEEN = 12  # for a value that only a text has called a secret
_HEAD = 4
_LOOK_BACK = 64  # from a value to its name
_IN_WORDS = "\x1b" + "".join(map(chr, range(33, 127)))
_FEW = 100  # up to so many searches in C are faster than one walk in Python
_HOME = "C:\\Users\\user" if os.name == "nt" else "/home/user"
# A terminal's control sequence, also as JSON or a shell spells it.
_ESCAPE = re.compile(r"(?:\x1b|\\(?:u001[bB]|x1[bB]|033|e))(?:\[[0-9;:?]{0,40}[A-Za-z]|\(B)")


class Finder:
    def __init__(self, home: str | None) -> None:
        self._known: set[str] = set()
        self._lengths: dict[str, set[int]] = {}  # of the known secrets that have each head
        self._homes = _forms_of(home.rstrip("/\\")) if home and home.strip("/\\") else []

    def __len__(self) -> int:
        return len(self._known)

    def learn(self, secret: object) -> None:
        # A variable such as SSH_AUTH_SOCK says where a secret is, and paths must stay absolute.
        if not isinstance(secret, str) or (os.path.isabs(secret) and os.path.exists(secret)):
            return
        bare = re.sub(r"(?i)^(?:bearer|basic|token) +", "", secret.strip())
        for form in (bare, encode(bare)[1:-1].decode()):
            if len(form) >= MIN_KNOWN and form not in REDACTED:
                self._known.add(form)
                self._lengths.setdefault(form[:_HEAD], set()).add(len(form))

    def edits(self, text: str) -> list[Edit]:
        """In order, and without overlaps. Colours may stand before a secret, or within it."""
        if not (codes := [code.span() for code in _ESCAPE.finditer(text)]):
            return merged(self._find(text))
        spaced = _ESCAPE.sub(lambda code: " " * len(code[0]), text)
        removed = [0, *accumulate(end - start for start, end in codes)]
        places = [start - gone for (start, _), gone in zip(codes, removed, strict=False)]
        without = [
            (
                start + removed[bisect_right(places, start)],
                end + removed[bisect_left(places, end)],
                mark,
            )
            for start, end, mark in self._find(_ESCAPE.sub("", text))
        ]
        return merged([*self._find(spaced), *without])

    def undecided(self, text: str) -> tuple[int, bool]:
        """From where more text could still make a secret, and whether there is a sign of one."""
        word = len(text.rstrip(_IN_WORDS))
        start = max(min(word, len(text) - _LOOK_BACK), 0)
        if begun := [at for at, length in self._candidates(text) if at + length > len(text)]:
            return min(start, *begun), True
        if word == len(text):
            return start, False
        near = _ESCAPE.sub("", text[max(word - _LOOK_BACK, 0) :])
        longer = near + "A1" * 12  # as a secret might go on
        spans = [*find_shapes(longer, fold(longer)), *find_assigned(longer, fold(longer))]
        has_start = any(sign in text[word:].lower() for sign in STARTS)
        return start, has_start or any(begin < len(near) < end for begin, end in spans)

    def _find(self, text: str) -> Iterator[Edit]:
        for pattern, mark in self._homes:
            yield from ((*found.span(), mark) for found in pattern.finditer(text))
        if len(text) >= MIN_KNOWN:
            yield from ((*span, REDACTED) for span in self._find_secrets(text))

    def _find_secrets(self, text: str) -> Iterator[Span]:
        folded = fold(text)
        yield from find_shapes(text, folded)
        for start, end in find_assigned(text, folded):
            if _is_worth_learning(value := text[start:end]):
                self.learn(value)
            yield start, end
        for start, length in self._candidates(text):
            if start + length <= len(text) and text[start : start + length] in self._known:
                yield start, start + length

    def _candidates(self, text: str) -> Iterator[tuple[int, int]]:
        """Where known secrets may start, and their lengths. More of them cost no more time."""
        if len(self._lengths) > _FEW:
            for start in range(len(text)):
                for length in self._lengths.get(text[start : start + _HEAD], ()):
                    yield start, length
            return
        for head in self._lengths:
            start = -1
            while (start := text.find(head, start + 1)) >= 0:
                yield from ((start, length) for length in self._lengths[head])


def merged(edits: Iterable[Edit]) -> list[Edit]:
    result: list[Edit] = []
    for start, end, mark in sorted(edits):
        if result and start < result[-1][1]:
            start, earlier_end, earlier = result.pop()
            end, mark = max(end, earlier_end), REDACTED if mark == REDACTED else earlier or mark
        result.append((start, end, mark))
    return result


def edited(parts: Sequence[str], edits: Sequence[Edit]) -> list[str]:
    """The parts of one text, edited. A mark goes into the part where its edit starts."""
    result, offset, first = [], 0, 0
    for part in parts:
        kept, position = [], 0
        while first < len(edits) and edits[first][0] < offset + len(part):
            start, end, mark = edits[first]
            if start >= offset:
                kept += [part[position : start - offset], mark]
            position = end - offset
            if position > len(part):
                break
            first += 1
        result.append("".join(kept) + part[position:])
        offset += len(part)
    return result


def _is_worth_learning(value: str) -> bool:
    """A name such as `hide_cookie2` would be hidden wherever it stands."""
    return len(value) >= _MIN_SEEN and looks_random(value) and len(re.findall(r"\d+", value)) > 1


def _forms_of(home: str) -> list[tuple[re.Pattern[str], str]]:
    """The path as it is, as JSON spells it, and as agents spell it in the name of a folder."""
    plain = {home: _HOME, home.replace("\\", "\\\\"): _HOME.replace("\\", "\\\\")}
    patterns = {
        rf"(?:(?<![\w.~-])|(?<=\\[nrt])|(?<=\s-[A-Za-z])){re.escape(form)}(?![\w-]|\.\w)": mark
        for form, mark in plain.items()
    }
    patterns[rf"(?<=[/\\]){re.sub(r'[^A-Za-z0-9]', '-', home)}(?![^-/\\])"] = "-home-user"
    return [(re.compile(pattern), mark) for pattern, mark in patterns.items()]
