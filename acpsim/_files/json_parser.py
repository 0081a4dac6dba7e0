"""JSON, with the comments and trailing commas that editors' settings files allow.

It is parsed at the speed of C, so a value's line is looked up only when an error needs it.
"""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from acpsim._base.errors import InputError
from acpsim._files.tree import MAX_DEPTH, TOO_DEEP, Bare, Keys, Tree

_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+(?:"|\Z)'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?(?:\*/|(\Z))", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[\]}}])", re.DOTALL)
_STRUCTURE = re.compile(rf"{_STRING}|[\[\]{{}},]", re.DOTALL)
_BRACKET = re.compile(rf"(?:{_STRING}|[^\"\[\]{{}}]++)*+([\[\]{{}}]|.|\Z)", re.DOTALL)


class NotJson(InputError):
    """The text breaks JSON's grammar. It may still be YAML."""


class _Repeated(Exception):
    pass


def parse_json(text: str, name: str) -> Tree:
    if re.search(r"/[/*]", text):
        text = _COMMENT.sub(_blank, text)
    _check_depth(text, name)
    try:
        try:
            root = _loads(text)
        except json.JSONDecodeError:
            root = _loads(text := _TRAILING_COMMA.sub(_blank, text))
    except json.JSONDecodeError as error:
        problem = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise NotJson(f"{name}:{error.lineno}: not valid JSON: {problem}") from None
    except _Repeated:
        raise _repeated_key(text, name) from None
    return Tree(root, partial(_line_of, text))


def _loads(text: str) -> Any:
    return json.loads(
        text,
        object_pairs_hook=_unique,
        parse_float=Bare,
        parse_int=Bare,
        parse_constant=Bare,
        strict=False,
    )


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise _Repeated
    return mapping


def _blank(match: re.Match[str]) -> str:
    """Keep a string, and a comment that never ends; turn the rest to spaces, so lines stay."""
    return match[0] if match.lastindex else re.sub(r"[^\n]", " ", match[0])


def _check_depth(text: str, name: str) -> None:
    depth = 0
    for match in _BRACKET.finditer(text):
        bracket = match[1]
        depth += (bracket in ("[", "{")) - (bracket in ("]", "}"))
        if depth > MAX_DEPTH:
            raise InputError(f"{name}:{_line_at(text, match.end())}: {TOO_DEEP}")


def _places(text: str) -> Iterator[tuple[Keys, int]]:
    """The keys that lead to each member and item, and the offset where it begins."""
    keys: list[str | int] = []
    key_is_due = False
    for match in _STRUCTURE.finditer(text):
        token = match[0]
        if token in "]}":
            keys.pop()
        elif token == "{":
            keys.append("")
        elif token == "[":
            keys.append(0)
        elif token == ",":
            keys[-1] = keys[-1] + 1 if isinstance(keys[-1], int) else ""
        elif key_is_due:
            keys[-1] = json.loads(token, strict=False)
            yield tuple(keys), match.start()
        key_is_due = token in "{," and keys[-1] == ""
        if token in "[," and not key_is_due:
            yield tuple(keys), match.end()


def _line_of(text: str, keys: Keys) -> int:
    offset = next((offset for place, offset in _places(text) if place == keys), 0) if keys else 0
    return _line_at(text, len(text) - len(text[offset:].lstrip()))


def _repeated_key(text: str, name: str) -> InputError:
    seen: dict[Keys, int] = {}
    keys, offset = next(place for place in _places(text) if seen.setdefault(*place) != place[1])
    return InputError(
        f"{name}:{_line_at(text, offset)}: the key {keys[-1]!r} is given twice "
        f"(first on line {_line_at(text, seen[keys])}); keep one"
    )


def _line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1
