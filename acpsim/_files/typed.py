"""Reading a node as the type that is due, so that `say: no` is a text and `ask: no` is false.

| Type | Read from |
|---|---|
| `str` | any scalar, as it was typed |
| `bool` | true, false, yes, no, on or off, in any case |
| `int`, `float` | a number, in quotes or not; `1_000`, `1e3` and `1.0` are whole |
| `Literal` | one of its texts, in any spelling |
| `re.Pattern` | a text |
| `list`, `tuple[X, ...]`, `Sequence` | a list, or its only item |
| `dict[str, X]` | a mapping, with its keys as typed |
| `msgspec.Struct` | a mapping, with its keys in any spelling; one with no value takes its default |
| a union | its first member that suits the value's shape |
| `Annotated[X, msgspec.Meta(…)]` | `X`, within the constraints |
| `Any` | anything, as a payload |
| `Node` | anything, to be read later |

A struct's `__post_init__` may raise InputError, which gets the struct's place.
"""

import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

from acpsim._base.errors import InputError, shorten, suggestion
from acpsim._base.names import camel_case, fold
from acpsim._files.place import OnUnknown, Place
from acpsim._files.tree import Bare

_LISTS = (list, tuple, Sequence, Collection, Iterable)
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def read(node: Place, kind: Any, on_unknown: OnUnknown | None) -> Any:
    if kind is type(node):
        return node
    if isinstance(kind, type) and kind in _SIMPLE:
        return _SIMPLE[kind](node)
    if _is_struct(kind):
        return _struct(node, kind, on_unknown)
    origin, args = get_origin(kind) or kind, get_args(kind)
    if origin in _LISTS:
        items = [read(item, args[0], on_unknown) for item in node.items()]
        return tuple(items) if origin is tuple else items
    if origin is dict:
        entries = node.entries()
        return {key: read(member, args[1], on_unknown) for key, member in entries.items()}
    if origin is Union or origin is UnionType:
        return _union(node, args, on_unknown)
    if origin is Literal:
        return _choice(node, args)
    if origin is re.Pattern:
        return _pattern(node)
    if origin is Annotated:
        return _constrained(node, read(node, args[0], on_unknown), kind)
    raise TypeError(f"documents cannot hold a {kind}")


def _text(node: Place) -> str:
    value = node.value
    if type(value) is str or (type(value) is Bare and value):
        return str(value)
    if type(value) is bool:
        return "true" if value else "false"
    if node.is_null:
        raise node.expected("a text", '; write "" for an empty one, and quote one with a # in it')
    raise node.expected("a text", "; if it is one, put it in quotes")


def _bytes(node: Place) -> bytes:
    if type(node.value) is not bytes:
        raise node.expected("!!binary data")
    return node.value


def _bool(node: Place) -> bool:
    boolean = _BOOLEANS.get(str(node.value).strip().lower())
    if boolean is None:
        raise node.expected("true or false")
    return boolean


def _number(node: Place, what: str = "a number") -> float:
    if isinstance(node.value, str):
        with suppress(ValueError):
            return int(node.value, 0 if node.value.startswith(("0x", "0o")) else 10)
        with suppress(ValueError):
            if math.isfinite(number := float(node.value)):
                return number
    raise node.expected(what)


def _int(node: Place) -> int:
    number = _number(node, "a whole number")
    if number % 1:
        raise node.expected("a whole number")
    return int(number)


def _float(node: Place) -> float:
    number = _number(node)
    if abs(number) > 1e300:
        raise node.error("the number is too large")
    return number


def _choice(node: Place, choices: tuple[Any, ...]) -> Any:
    text = _text(node)
    for choice in choices:
        if fold(str(choice)) == fold(text):
            return choice
    raise node.error(f"unknown value {shorten(repr(text))}{suggestion(text, map(str, choices))}")


def _pattern(node: Place) -> re.Pattern[str]:
    text = _text(node)
    if "\b" in text:
        raise node.error(r"in double quotes \b is a backspace; write \\b, or use single quotes")
    if re.fullmatch(r"/(\^.*|.*[^\\]\$)/[gimsu]*", text):
        raise node.error("a pattern has no slashes around it; remove them")
    try:
        return re.compile(text)
    except (re.error, OverflowError, RecursionError, FutureWarning) as error:
        raise node.error(f"{shorten(repr(text))} is no regular expression: {error}") from None


def _constrained(node: Place, value: Any, kind: Any) -> Any:
    try:
        msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise node.expected(str(error).removeprefix("Expected ").replace("`", "")) from None
    return value


def _union(node: Place, kinds: tuple[Any, ...], on_unknown: OnUnknown | None) -> Any:
    if node.is_null and NoneType in kinds:
        return None
    members = [kind for kind in kinds if kind is not NoneType]
    shape = type(node.value) if node.is_mapping or node.is_list else None
    *others, last = [kind for kind in members if _shape(kind) is shape] or members[:1]
    for kind in others:
        with suppress(InputError):
            return read(node, kind, on_unknown)
    return read(node, last, on_unknown)


def _shape(kind: Any) -> type | None:
    origin = get_origin(kind) or kind
    if origin is Annotated:
        return _shape(get_args(kind)[0])
    if origin is dict or _is_struct(origin):
        return dict
    return list if origin in _LISTS else None


def _is_struct(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, msgspec.Struct)


@cache
def _fields(kind: type[msgspec.Struct]) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(kind)}


def _struct(node: Place, kind: type[msgspec.Struct], on_unknown: OnUnknown | None) -> Any:
    fields = _fields(kind)
    given = node.fields(fields, on_unknown)
    values = {}
    for name, field in fields.items():
        member = given.get(name)
        if member is None:
            if field.required:
                raise node.error(f"the key {camel_case(name)!r} is missing")
        elif field.required or not is_blank(member, field.type):
            values[field.name] = read(member, field.type, on_unknown)
    with node.blame():
        return kind(**values)


def is_blank(node: Place, kind: Any) -> bool:
    """Whether a key that has a default should take it. Where text is due, `null` is a word."""
    return node.is_null and kind is not Any and not (kind is str and node.value)


_SIMPLE: dict[Any, Callable[[Place], Any]] = {
    str: _text,
    bytes: _bytes,
    bool: _bool,
    int: _int,
    float: _float,
    Any: lambda node: node.payload(),
}
