"""What the YAML and JSON parsers both give: dicts, lists, texts, and scalars of no type yet."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

MAX_DEPTH = 100
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"

Keys: TypeAlias = tuple[str | int, ...]


class Bare(str):
    """A scalar without quotes, as it was typed. Its type depends on what is due in its place."""

    __slots__ = ()


class Tree(NamedTuple):
    root: Any
    line_of: Callable[[Keys], int]


_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]*)|0x[0-9a-fA-F]+|0o[0-7]+")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|(0|[1-9][0-9]*)(\.[0-9]*)?)([eE][-+]?[0-9]+)?")


def is_null(value: Any) -> bool:
    return value is None or (type(value) is Bare and _WORDS.get(value, True) is None)


def resolve(scalar: Bare) -> Any:
    """The JSON value of a scalar where no type is due. Raises ValueError for a vast number.

    This is YAML 1.2's core schema, except that what JSON cannot hold (`.inf`) or would change
    (`007`) stays text.
    """
    if scalar in _WORDS:
        return _WORDS[scalar]
    if _INTEGER.fullmatch(scalar):
        return int(scalar, 0)
    if not _FLOAT.fullmatch(scalar):
        return str(scalar)
    if not math.isfinite(number := float(scalar)):
        raise ValueError(scalar)
    return number
