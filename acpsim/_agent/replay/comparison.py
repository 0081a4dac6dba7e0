"""Compares a live client's messages with recorded ones, and carries its names over to them."""

import re
from typing import Any

from acpsim._base.errors import shorten
from acpsim._base.match import REDACTED
from acpsim._rpc.codec import encode

_NOTHING: tuple[Any, ...] = (None, [])


class Renaming:
    """What the live client calls the recording's working directories and terminals."""

    def __init__(self) -> None:
        self._folders: dict[str, str] = {}
        self._pattern: re.Pattern[str] | None = None
        self.terminals: dict[str, Any] = {}

    def add_folder(self, recorded: object, live: object) -> None:
        if isinstance(recorded, str) and isinstance(live, str) and recorded.rstrip("/"):
            self._folders[recorded.rstrip("/")] = live.rstrip("/")
            names = "|".join(map(re.escape, sorted(self._folders, key=len, reverse=True)))
            self._pattern = re.compile(rf"(?<![\w.-])(?:{names})(?![\w-]|\.\w)")

    def apply(self, value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: self.apply(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self.apply(item) for item in value]
        if not isinstance(value, str):
            return value
        if key == "terminalId":
            return self.terminals.get(value, value)
        if self._pattern is None:
            return value
        return self._pattern.sub(lambda found: self._folders[found[0]], value) or value[:1]

    def difference(self, recorded: Any, live: Any, path: str) -> str | None:
        """The first place where the two differ. `_meta`, nulls and empty lists do not count."""
        if isinstance(recorded, dict) and isinstance(live, dict):
            keys = [key for key in {**recorded, **live} if key != "_meta"]
            pairs = [(recorded.get(key), live.get(key), f"{path}.{key}") for key in keys]
        elif isinstance(recorded, list) and isinstance(live, list) and len(recorded) == len(live):
            pairs = [
                (a, b, f"{path}[{n}]") for n, (a, b) in enumerate(zip(recorded, live, strict=True))
            ]
        elif _same(recorded, live) or _same(self.apply(recorded), live):
            return None
        else:
            return _show(path, self.apply(recorded), live)
        return next(filter(None, (self.difference(*pair) for pair in pairs)), None)


def _same(recorded: Any, live: Any) -> bool:
    if recorded == REDACTED or (recorded in _NOTHING and live in _NOTHING):
        return True
    if isinstance(recorded, str) and isinstance(live, str) and REDACTED in recorded:
        first, *middle, last = recorded.split(REDACTED)
        position = len(first)
        for part in middle:
            if (found := live.find(part, position)) < 0:
                return False
            position = found + len(part)
        return live.startswith(first) and live[position:].endswith(last)
    return bool(recorded == live) and isinstance(recorded, bool) == isinstance(live, bool)


def _show(path: str, recorded: Any, live: Any) -> str:
    texts = [encode(value).decode() for value in (recorded, live)]
    alike = next(
        (n for n, (a, b) in enumerate(zip(*texts, strict=False)) if a != b), min(map(len, texts))
    )
    start = max(0, alike - 60)  # long texts are shown where they part
    was, now = (("…" if start else "") + shorten(text[start:], 200) for text in texts)
    return f"{path}\n  recorded: {was}\n  received: {now}"
