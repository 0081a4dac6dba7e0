"""Finds secrets in text, arguments and messages, and puts `[redacted]` in their place."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from acpsim._base.errors import RpcError
from acpsim._base.match import REDACTED
from acpsim._protocol.v1 import UPDATE_KEY
from acpsim._record.secret_shapes import SECRET_NAME, SECRET_VARIABLE, Span, find_shapes
from acpsim._rpc.codec import decode, encode

# A shorter value would be found in ordinary text.
MIN_KNOWN = 8

# Where the protocol has words of its own, which must stay even if a password is the same word.
_KEYS_OF_WORDS = frozenset(
    {"method", UPDATE_KEY, "type", "kind", "status", "priority", "stopReason", "outcome"}
    | {"mode", "action", "state", "format", "audience", "severity"}
)
_WORD = re.compile(r"[$A-Za-z_/-]{1,40}")


class Redactor:
    """Knows the secrets of an environment, and learns more from what it redacts."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._known: set[str] = set()
        for name, value in environment.items():
            self._learn_variable(name, value)

    def spans(self, text: str) -> list[Span]:
        """Where the secrets are, in order and without overlaps."""
        merged: list[Span] = []
        for start, end in sorted(self._find(text)):
            if merged and start <= merged[-1][1]:
                merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
            else:
                merged.append((start, end))
        return merged

    def text(self, text: str) -> str:
        parts, position = [], 0
        for start, end in self.spans(text):
            parts += [text[position:start], REDACTED]
            position = end
        return "".join(parts) + text[position:]

    def value(self, value: Any) -> Any:
        """A copy of some JSON. What its shape gives away is learnt before its texts are read."""
        return self._in_texts(self._by_shape(value))

    def line(self, line: bytes) -> bytes:
        """A line of JSON or of anything else. With no secret, it stays byte for byte."""
        text = line.decode(errors="surrogateescape")
        with suppress(RpcError):
            value = decode(line)
            clean = self.value(value)
            # A key that is given twice can hide a secret from the decoder.
            is_clean = clean == value and (encode(value) == line or not self.spans(text))
            return line if is_clean else encode(clean)
        clean_text = self.text(text)
        return (
            line if clean_text == text else type(line)(clean_text.encode(errors="surrogateescape"))
        )

    def _find(self, text: str) -> Iterator[Span]:
        if len(text) < MIN_KNOWN:
            return
        for secret in self._known:
            start = text.find(secret)
            while start >= 0:
                yield start, start + len(secret)
                start = text.find(secret, start + len(secret))
        yield from find_shapes(text)

    def _learn_variable(self, name: object, value: object) -> None:
        if SECRET_NAME.search(str(name)) or SECRET_VARIABLE.search(str(name)):
            self._learn(value)

    def _learn(self, secret: object) -> None:
        # A variable such as SSH_AUTH_SOCK says where a secret is, and paths must stay absolute.
        if not isinstance(secret, str) or (os.path.isabs(secret) and os.path.exists(secret)):
            return
        bare = re.sub(r"(?i)^(?:bearer|basic|token) +", "", secret.strip())
        for form in (bare, encode(bare)[1:-1].decode()):
            if len(form) >= MIN_KNOWN and form not in REDACTED:
                self._known.add(form)

    def _by_shape(self, value: Any) -> Any:
        if type(value) is list:
            return [self._by_shape(item) for item in value]
        if type(value) is not dict:
            return value
        return {key: self._member(key, member) for key, member in value.items()}

    def _member(self, key: str, value: Any) -> Any:
        if key == "requestedSchema":  # a form's field named `password` holds its type
            return self._form(value)
        if key.lower() in ("env", "headers"):
            return self._variables(value)
        if key in ("args", "command") and type(value) is list:
            return self._arguments(value)
        return self._hide(value) if SECRET_NAME.search(key) else self._by_shape(value)

    def _hide(self, value: Any) -> Any:
        if type(value) is dict:  # such as `credentials`, whose `type` or `user` is not to be learnt
            return {
                key: self._hide(item) if SECRET_NAME.search(key) else _blank(item)
                for key, item in value.items()
            }
        self._learn(value)
        return _blank(value)

    def _form(self, form: Any) -> Any:
        fields = form.get("properties") if type(form) is dict else None
        if type(fields) is not dict:
            return form
        hidden = {
            name: {**field, "default": self._hide(field["default"])}
            for name, field in fields.items()
            if SECRET_NAME.search(name) and type(field) is dict and "default" in field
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

    def _arguments(self, words: list[Any]) -> list[Any]:
        clean = []
        for before, word in zip(["", *words], words, strict=False):
            name, _, value = word.partition("=") if type(word) is str else ("", "", "")
            flag = before if type(before) is str and re.fullmatch(r"-[\w-]+", before) else ""
            if SECRET_NAME.search(flag) and not name.startswith("-"):
                clean.append(self._hide(word))
            elif flag in ("-H", "--header", "--env"):
                clean.append(self._variable(word))
            elif value and " " not in name and SECRET_NAME.search(name):
                clean.append(f"{name}={self._hide(value)}")
            else:
                clean.append(self._by_shape(word))
        return clean

    def _in_texts(self, value: Any, key: str = "") -> Any:
        if type(value) is str:
            return value if key in _KEYS_OF_WORDS and _WORD.fullmatch(value) else self.text(value)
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


def _blank(value: Any) -> Any:
    """Every text goes. Other values stay, so that each keeps its type."""
    if type(value) is dict:
        return {key: _blank(member) for key, member in value.items()}
    if type(value) is list:
        return [_blank(item) for item in value]
    return REDACTED if type(value) is str and value else value
