"""Keys to type, in Vim's notation: `:Chat<Enter>i`."""

import re

import msgspec

from acpsim._base.errors import InputError, suggestion

_NAMED = {
    "Enter": "\r",
    "CR": "\r",
    "Esc": "\x1b",
    "Tab": "\t",
    "S-Tab": "\x1b[Z",
    "Space": " ",
    "BS": "\x7f",
    "Up": "\x1b[A",
    "Down": "\x1b[B",
    "Right": "\x1b[C",
    "Left": "\x1b[D",
    "lt": "<",
}
_BY_LOWER_CASE = {name.lower(): text for name, text in _NAMED.items()}


class Keys(msgspec.Struct, frozen=True):
    """Each item is typed at once, and the client has a moment before the next."""

    start: list[str]
    send: list[str]
    approve: list[str]
    cancel: list[str]


def read_keys(flag: str, text: str) -> list[str]:
    try:
        return [_key(part) for part in re.split(r"(<[^<>\s]+>)", text) if part]
    except InputError as error:
        raise InputError(f"{flag}: {error}") from None


def _key(part: str) -> str:
    if not (found := re.fullmatch(r"<(?:([CMA])-)?([^<>\s]+)>", part, re.I)):
        return part
    modifier, name = (found[1] or "").upper(), found[2]
    key = _BY_LOWER_CASE.get(name.lower(), name if modifier and len(name) == 1 else None)
    if key is None or (modifier == "C" and not "@" <= key.upper() <= "_"):
        names = [f"<{name}>" for name in (*_NAMED, "C-c", "M-x")]
        raise InputError(f"unknown key {part}{suggestion(part, names)}")
    return chr(ord(key.upper()) & 0x1F) if modifier == "C" else "\x1b" * bool(modifier) + key
