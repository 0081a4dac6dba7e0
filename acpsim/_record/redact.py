"""Finds secrets in text, arguments and messages, and puts `[redacted]` in their place."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from contextlib import suppress
from itertools import accumulate
from typing import Any

from acpsim._base.errors import RpcError
from acpsim._base.match import REDACTED
from acpsim._protocol.v1 import UPDATE_KEY
from acpsim._record.finder import Finder, edited
from acpsim._record.secret_names import SECRET_VARIABLE, describes, looks_random, secrecy
from acpsim._rpc.codec import decode, encode
from acpsim._rpc.messages import Json

# Where the protocol has words of its own, which must stay even if a password is the same word.
_KEYS_OF_WORDS = frozenset(
    {"method", UPDATE_KEY, "type", "kind", "status", "priority", "stopReason", "outcome"}
    | {"mode", "action", "state", "format", "audience", "severity"}
)
_WORD = re.compile(r"[$A-Za-z_/-]{1,40}")
# These tie messages to each other, so they stay even if some text calls one a token.
_KEYS_OF_IDS = frozenset({"sessionId", "toolCallId", "terminalId", "messageId", "optionId"})
_ID = re.compile(r"[\w:.-]{1,100}")


class Redactor:
    """Knows the secrets of an environment, and learns more from what it redacts.

    The path `home`, if given, is replaced by that of a user named `user`.
    """

    def __init__(self, environment: Mapping[str, str], home: str | None = None) -> None:
        self.finder = Finder(home)
        for name, value in environment.items():
            self._learn_variable(name, value)

    def text(self, text: str) -> str:
        edits = self.finder.edits(text)
        return edited([text], edits)[0] if edits else text

    def value(self, value: Any) -> Any:
        """A copy of some JSON. What one part of it gives away is hidden in the others too."""
        hidden = self._by_shape(value)
        known = len(self.finder)
        clean = self._in_texts(hidden)
        return clean if len(self.finder) == known else self._in_texts(hidden)

    def line(self, line: bytes) -> bytes:
        """A line of JSON or of anything else. With no secret, it stays byte for byte."""
        text = line.decode(errors="surrogateescape")
        with suppress(RpcError):
            value = decode(line)
            clean = self.value(value)
            # A key that is given twice can hide a secret from the decoder.
            is_clean = clean == value and (encode(value) == line or not self.finder.edits(text))
            return line if is_clean else encode(clean)
        clean_text = self.text(text)
        return (
            line if clean_text == text else type(line)(clean_text.encode(errors="surrogateescape"))
        )

    def _learn_variable(self, name: object, value: object) -> None:
        if secrecy(str(name)) or SECRET_VARIABLE.search(str(name)):
            self.finder.learn(value)

    def _by_shape(self, value: Any) -> Any:
        match value:
            case [str(name), str(second)] if secrecy(name) and looks_random(second):
                return [name, self._hide(second)]
            case list():
                return [self._by_shape(item) for item in value]
            case dict():
                return {key: self._member(key, member, value) for key, member in value.items()}
        return value

    def _member(self, key: str, value: Any, holder: Json) -> Any:
        if key == "requestedSchema":  # a form's field named `password` holds its type
            return self._form(value)
        if key.lower() in ("env", "headers"):
            return self._variables(value)
        if key in ("args", "command") and type(value) is list:
            return self._arguments(holder.get("command") if key == "args" else None, value)
        is_secret = _is_secret(key, value) or _is_secret(_name_of_pair(key, holder), value)
        return self._hide(value) if is_secret else self._by_shape(value)

    def _hide(self, value: Any) -> Any:
        if type(value) is not dict:
            self.finder.learn(value)
            return _blank(value)
        # Such as `credentials`, whose `user` is not to be learnt, and whose `provider` stays.
        return {
            key: self._hide(item)
            if secrecy(key)
            else (self._by_shape if describes(key) else _blank)(item)
            for key, item in value.items()
        }

    def _form(self, form: Any) -> Any:
        fields = form.get("properties") if type(form) is dict else None
        if type(fields) is not dict:
            return form
        hidden = {
            name: {**field, "default": self._hide(field["default"])}
            for name, field in fields.items()
            if type(field) is dict and "default" in field and _is_secret(name, field["default"])
        }
        return {**form, "properties": fields | hidden}

    def _variables(self, variables: Any) -> Any:
        if type(variables) is list:
            return [self._variable(entry) for entry in variables]
        if type(variables) is not dict:
            return variables
        for name, value in variables.items():
            self._learn_variable(name, value)
        return _blank(variables)

    def _variable(self, entry: Any) -> Any:
        if type(entry) is dict and "value" in entry:
            self._learn_variable(entry.get("name"), entry["value"])
            return {**self._by_shape(entry), "value": _blank(entry["value"])}
        if type(entry) is str and (found := re.fullmatch(r"(?s)([\w-]+)(=|: )(.+)", entry)):
            self._learn_variable(found[1], found[3])
            return found[1] + found[2] + REDACTED
        return self._by_shape(entry)

    def _arguments(self, program: Any, words: list[Any]) -> list[Any]:
        clean = []
        for before, word in zip(["", *words], words, strict=False):
            name, _, value = word.partition("=") if type(word) is str else ("", "", "")
            flag = before if type(before) is str and re.fullmatch(r"-[\w-]+", before) else ""
            if _is_secret(flag, word) and not name.startswith("-"):
                clean.append(self._hide(word))
            elif flag in ("-H", "--header", "--env"):
                clean.append(self._variable(word))
            elif value and " " not in name and _is_secret(name, value):
                clean.append(f"{name}={self._hide(value)}")
            else:
                clean.append(self._by_shape(word))
        return self._as_command(program, clean)

    def _as_command(self, program: Any, words: list[Any]) -> list[Any]:
        """What a flag such as `-u` means depends on the program."""
        if not all(type(word) is str for word in words):
            return words
        parts = [part for word in (str(program or ""), *words) for part in (word, " ")]
        starts = list(accumulate(map(len, parts)))
        edits = self.finder.edits("".join(parts))
        within = [e for e in edits if bisect_right(starts, e[0]) == bisect_left(starts, e[1])]
        return edited(parts, within)[2::2]

    def _in_texts(self, value: Any, key: str = "") -> Any:
        if type(value) is str:
            plain = _WORD if key in _KEYS_OF_WORDS else _ID if key in _KEYS_OF_IDS else None
            return value if plain and plain.fullmatch(value) else self.text(value)
        if type(value) is list:
            return [self._in_texts(item, key) for item in value]
        if type(value) is not dict:
            return value
        base64 = "data" if value.get("type") in ("image", "audio") else "blob"
        return {
            name if _WORD.fullmatch(name) else self.text(name): (
                member if name == base64 and type(member) is str else self._in_texts(member, name)
            )
            for name, member in value.items()
        }


def _is_secret(name: str, value: Any) -> bool:
    certainty = secrecy(name)
    return certainty == "sure" or bool(certainty and type(value) is str and looks_random(value))


def _name_of_pair(key: str, holder: Json) -> str:
    """The name beside a value, as in {"name": …, "value": …} or {"TagKey": …, "TagValue": …}."""
    if not key.lower().endswith("value"):
        return ""
    keys = [f"{key[:-5].lower()}{word}" for word in ("name", "key")]
    names = (name for other, name in holder.items() if other.lower() in keys)
    return next((name for name in names if type(name) is str and " " not in name), "")


def _blank(value: Any) -> Any:
    """Every text goes. Other values stay, so that each keeps its type."""
    if type(value) is dict:
        return {key: _blank(member) for key, member in value.items()}
    if type(value) is list:
        return [_blank(item) for item in value]
    return REDACTED if type(value) is str and value else value
