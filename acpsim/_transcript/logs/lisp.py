"""Reads the traffic that Emacs's agent-shell saves: association lists, as Emacs prints them."""

import re
from typing import Any

import sexpdata

from acpsim._base.errors import InputError, shorten
from acpsim._rpc.codec import MAX_DEPTH

_CONSTANTS = {":null": None, ":false": False, ":json-false": False, "t": True}
_LABEL = re.compile(r"#(\d+)([=#])(.*)")
_MOST_COPIED = 10_000_000


def read_lisp(text: str, name: str) -> Any:
    """The traffic as JSON's values."""
    try:
        return _Converter(len(text) + _MOST_COPIED).convert(sexpdata.parse(text, true=None))
    except (AttributeError, IndexError, sexpdata.ExpectClosingBracket, sexpdata.ExpectNothing):
        problem = "its brackets or quotes do not close"
    except RecursionError:
        problem = "it is nested too deeply"
    except (ValueError, sexpdata.ExpectSExp) as error:
        problem = shorten(str(error))
    raise InputError(f"{name} looks like agent-shell's traffic, but {problem}")


class _Converter:
    def __init__(self, allowance: int) -> None:
        self._labelled: dict[str, Any] = {}
        self._allowance = allowance  # labels can make a small file stand for a huge one

    def convert(self, forms: list[Any]) -> list[Any]:
        return [self._value(form, 0) for form in self._resolve(forms)]

    def _resolve(self, items: list[Any]) -> list[Any]:
        """Apply `#1=`, which labels what follows, and `#1#`, which repeats it."""
        resolved, rest = [], iter(items)
        for item in rest:
            label = _LABEL.fullmatch(item) if isinstance(item, sexpdata.Symbol) else None
            if label and label[2] == "#":
                if label[1] not in self._labelled:
                    raise ValueError(f"the label {label[0]} is not defined")
                resolved.append(self._labelled[label[1]])
                continue
            if label:
                item = sexpdata.Symbol(label[3]) if label[3] else next(rest, [])
            if isinstance(item, sexpdata.Symbol) and str(item) == "#":
                item = next(rest, [""])[0]  # a text with properties: #("text" 0 4 (face bold))
            elif isinstance(item, sexpdata.Brackets):
                item = tuple(self._resolve(item.I))
            elif isinstance(item, list):
                item = self._resolve(item)
            if label:
                self._labelled[label[1]] = item
            resolved.append(item)
        return resolved

    def _value(self, form: Any, depth: int) -> Any:
        self._allowance -= len(form) + 1 if isinstance(form, str) else 1
        if self._allowance < 0 or depth > MAX_DEPTH:
            raise ValueError("it is nested too deeply, or its labels repeat too much")
        if isinstance(form, sexpdata.Symbol):
            return _CONSTANTS.get(str(form), str(form))
        if not isinstance(form, list | tuple):
            return form if isinstance(form, str | int | float) else None
        if isinstance(form, list) and all(map(_is_pair, form := _undotted(form))):
            return {str(k).lstrip(":"): self._value(_tail(v), depth + 1) for k, *v in form}
        return [self._value(item, depth + 1) for item in form]


def _is_pair(form: Any) -> bool:
    return isinstance(form, list) and bool(form) and isinstance(form[0], sexpdata.Symbol)


def _is_dot(form: Any) -> bool:
    return isinstance(form, sexpdata.Symbol) and str(form) == "."


def _tail(rest: list[Any]) -> Any:
    """What follows a key: `(key . value)`, or `(key pair pair)` where the value is a list."""
    return rest[1] if len(rest) == 2 and _is_dot(rest[0]) else rest


def _undotted(form: list[Any]) -> list[Any]:
    """`(a . (b c))` is `(a b c)`; Emacs prints it so where the end of a list is shared."""
    if len(form) > 2 and _is_dot(form[-2]) and isinstance(form[-1], list):
        return form[:-2] + _undotted(form[-1])
    return form
