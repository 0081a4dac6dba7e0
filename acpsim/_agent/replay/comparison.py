"""Compares a live client's messages with recorded ones, and carries its names over to them."""

import re
import tempfile
from typing import Any

from acpsim._base.errors import shorten
from acpsim._rpc.codec import encode

_NOTHING: tuple[Any, ...] = (None, [])
# As acpsim and other tools leave a value that they have taken out.
_REDACTED = re.compile(r"(?i:[\[<]redacted[^\]>]{0,40}[\]>])|\**REDACTED\**|\A\*{3,}\Z|<HOME>")
_LOCAL_SERVER = r"(?:127\.0\.0\.1|localhost|\[::1\]|0\.0\.0\.0):\d+"
_TEMPORARY_FOLDERS = (
    r"(?:/private)?(?:/tmp|/var/tmp|/var/folders)|/run/user/\d+"
    r"|[A-Za-z]:[\\/](?:[^\\/\n]{1,99}[\\/]){0,4}?Temp"
)


class Renaming:
    """What the live client calls the recording's folders, terminals and sessions.

    It also learns the names that are new in each run: a local server's, and a temporary path.
    """

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._projects: set[str] = set()
        self._pattern: re.Pattern[str] | None = None
        self._fleeting = re.compile(
            rf"{_LOCAL_SERVER}|(?<![\w.-])(?:{_TEMPORARY_FOLDERS}|{re.escape(tempfile.gettempdir())})"
            r"""[\\/][^\s"'`<>]*\w"""
        )
        self.terminals: dict[str, Any] = {}
        self.sessions: dict[str, str] = {}

    def add_folder(self, recorded: object, live: object) -> None:
        if isinstance(recorded, str) and isinstance(live, str) and recorded.rstrip("/"):
            if self._fleeting.match(recorded):
                self._projects.add(recorded.rstrip("/"))
            self._add(recorded.rstrip("/"), live.rstrip("/"))

    def apply(self, value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: self.apply(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self.apply(item) for item in value]
        if not isinstance(value, str):
            return value
        if key in ("terminalId", "sessionId"):
            return (self.terminals if key == "terminalId" else self.sessions).get(value, value)
        if not self._names:
            return value
        if self._pattern is None:
            names = "|".join(map(re.escape, sorted(self._names, key=len, reverse=True)))
            self._pattern = re.compile(rf"(?<![\w.-])(?:{names})(?![\w-]|\.\w)")
        return self._pattern.sub(lambda found: self._names[found[0]], value) or value[:1]

    def difference(self, recorded: Any, live: Any, path: str) -> str | None:
        """The first place where the two differ. `_meta`, nulls and empty lists do not count."""
        if isinstance(recorded, dict) and isinstance(live, dict):
            keys = [key for key in {**recorded, **live} if key != "_meta"]
            pairs = [(recorded.get(key), live.get(key), f"{path}.{key}") for key in keys]
        elif isinstance(recorded, list) and isinstance(live, list) and len(recorded) == len(live):
            pairs = [
                (a, b, f"{path}[{n}]") for n, (a, b) in enumerate(zip(recorded, live, strict=True))
            ]
        elif _same(recorded, live) or self._same_once_renamed(recorded, live, path):
            return None
        else:
            return _show(path, self.apply(recorded), live)
        return next(filter(None, (self.difference(*pair) for pair in pairs)), None)

    def _same_once_renamed(self, recorded: Any, live: Any, path: str) -> bool:
        key = path.rpartition(".")[2]
        if _same(self.apply(recorded, key), live):
            return True
        if not isinstance(recorded, str) or not isinstance(live, str):
            return False
        was, now = self._fleeting.findall(recorded), self._fleeting.findall(live)
        # A project may lie in a temporary folder too, and its files keep their names.
        pairs = zip(was, now, strict=False)
        news = {a: b for a, b in pairs if not any(a.startswith(f"{f}/") for f in self._projects)}
        parts = self._fleeting.split(recorded)
        texts = [news.get(name) or self.apply(name) for name in was]
        expected = "".join(self.apply(a) + b for a, b in zip(parts, [*texts, ""], strict=True))
        if not news or not _same(expected, live):
            return False
        for name, new in news.items():
            self._add(name, new)
        return True

    def _add(self, recorded: str, live: str) -> None:
        self._pattern = self._pattern if recorded in self._names else None
        self._names[recorded] = live


def _same(recorded: Any, live: Any) -> bool:
    parts = _REDACTED.split(recorded) if isinstance(recorded, str) else []
    if parts == ["", ""] or (recorded in _NOTHING and live in _NOTHING):
        return True
    if isinstance(live, str) and len(parts) > 1:
        first, *middle, last = parts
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
