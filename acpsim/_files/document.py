"""Documents in YAML or JSON, read as people type them.

    root = load_document(path)
    root.check_version(1)
    saved = root.read(Saved)  # a msgspec.Struct

Every InputError names the file, the line and the key.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

from acpsim._base.errors import InputError, shorten, suggestion
from acpsim._base.names import camel_case, fold
from acpsim._files import MIB, read_text
from acpsim._files.formats import check_version
from acpsim._files.json_parser import NotJson, parse_json
from acpsim._files.tree import Bare, Keys, Tree, is_null, resolve
from acpsim._files.typed import PlacedError, read

MAX_JSON_SIZE = 64 * MIB
MAX_YAML_SIZE = MIB

# Is given a key's node and the valid keys, for a key that is none of them.
OnUnknown: TypeAlias = Callable[["Node", list[str]], None]


def load_document(path: str | os.PathLike[str], limit: int = MAX_JSON_SIZE) -> Node:
    """The root of a YAML or JSON file. The content decides which it is, unless it is `.json`."""
    return parse_document(read_text(path, limit), os.fspath(path))


def parse_document(text: str, name: str) -> Node:
    if fenced := re.match(r"(\s*)```\w*[ \t]*(?=\n)", text):  # as pasted from a chat or a README
        text = fenced[1] + text[fenced.end() :].rstrip().removesuffix("```")
    tree = _parse(text, name) if text.strip() else None
    if tree is None or tree.root is None:
        raise PlacedError(f"{name} is empty")
    return Node(tree.root, (), name, tree)


def data_document(data: object, name: str) -> Node:
    """Python data as a document, for an API that takes what a file may hold. It has no lines."""
    try:
        text = json.dumps(data, default=_as_json)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{name}: {error}") from None
    root = parse_json(text, name).root
    return Node(root, (), name, Tree(root, lambda keys: 0))


def _as_json(value: object) -> object:
    if isinstance(value, re.Pattern):
        flags = "".join(flag for flag in "aimsx" if value.flags & getattr(re, flag.upper()))
        return (
            f"(?{flags}){value.pattern}" if flags and value.pattern[:2] != "(?" else value.pattern
        )
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"{shorten(repr(value))} is not data; give what a file could hold")


def _parse(text: str, name: str) -> Tree:
    is_large = len(text) > MAX_YAML_SIZE
    if re.match(r"\s*([{\[]|/[/*])", text):
        try:
            return parse_json(text, name)
        except NotJson:
            if is_large or name.lower().endswith((".json", ".jsonc")):
                raise
    if is_large:
        raise InputError(
            f"{name} is larger than the limit of {MAX_YAML_SIZE // MIB} MiB for YAML; "
            f"JSON may hold {MAX_JSON_SIZE // MIB} MiB"
        )
    from acpsim._files.yaml_parser import parse_yaml  # ruamel is slow to import

    return parse_yaml(text, name)


class Node:
    """A value in a document, and its place there."""

    __slots__ = ("_tree", "file", "keys", "value")

    def __init__(self, value: Any, keys: Keys, file: str, tree: Tree) -> None:
        self.value = value
        self.keys = keys
        self.file = file
        self._tree = tree

    @property
    def is_null(self) -> bool:
        return is_null(self.value)

    @property
    def is_mapping(self) -> bool:
        return type(self.value) is dict

    @property
    def is_list(self) -> bool:
        return type(self.value) is list

    @property
    def path(self) -> str:
        """The keys that lead here, as in `script[2].do`."""
        parts = (
            f"[{key}]" if isinstance(key, int) else f".{shorten(key, 40)}" for key in self.keys
        )
        return "".join(parts).removeprefix(".")

    def read(self, kind: Any, on_unknown: OnUnknown | None = None) -> Any:
        """The value as `kind`: see `acpsim._files.typed` for the types and how each is read."""
        return read(self, kind, on_unknown)

    def payload(self) -> Any:
        """The value as plain JSON data, with its keys as they were typed."""
        try:
            return _plain(self.value)
        except ValueError:
            raise self.error("a number here is too large for JSON; put it in quotes") from None
        except TypeError:
            raise self.error("JSON cannot hold binary data") from None

    def items(self) -> list[Node]:
        """The items of a list. Nothing is an empty list, and any other value a list of one."""
        if not self.is_list:
            return [] if self.is_null else [self]
        return [self._child(index) for index in range(len(self.value))]

    def entries(self) -> dict[str, Node]:
        """The members of a mapping, by their keys as typed. Nothing is an empty mapping."""
        if not self.is_mapping and not self.is_null:
            raise self.expected("a mapping (key: value)")
        return {key: self._child(key) for key in self.value} if self.is_mapping else {}

    def get(self, name: str) -> Node | None:
        """The member `name`, in any spelling, if this is a mapping that has it."""
        keys = self.value if self.is_mapping else ()
        return next((self._child(key) for key in keys if fold(key) == fold(name)), None)

    def fields(self, names: Iterable[str], on_unknown: OnUnknown | None = None) -> dict[str, Node]:
        """The members of a mapping, by the one of `names` that each key spells.

        Any other key is an error, or goes to `on_unknown`. At the top of a file, `$schema` and
        keys that begin with `x-`, which give anchors a home, are left out.
        """
        known = {fold(name): name for name in names}
        found: dict[str, Node] = {}
        for key, node in self.entries().items():
            name = known.get(fold(key))
            if name is None:
                if self.keys or not key.startswith(("x-", "$schema")):
                    (on_unknown or refuse_key)(node, [camel_case(n) for n in known.values()])
            elif found.setdefault(name, node) is not node:
                raise node.error(f"this key is given twice, also as {found[name].keys[-1]!r}")
        return found

    def check_version(self, newest: int) -> None:
        """Refuse a `version` that cannot be read. A mapping that states none is of version 1."""
        if node := self.get("version"):
            with node.blame():
                check_version(node.read(int), newest)

    def error(self, problem: str) -> InputError:
        line = self._tree.line_of(self.keys)
        place = f"{self.file}:{line}" if line else self.file
        return PlacedError(": ".join(filter(None, (place, shorten(self.path, 200), problem))))

    def expected(self, what: str, fix: str = "") -> InputError:
        if self.is_mapping or self.is_list:
            found = "a mapping" if self.is_mapping else "a list"
        elif self.value is None or (self.is_null and not self.value):
            found = "nothing"
        else:
            found = shorten(repr(self.value))
        return self.error(f"expected {what}, but found {found}{fix}")

    @contextmanager
    def blame(self) -> Iterator[None]:
        """Add this place to an InputError that has none."""
        try:
            yield
        except PlacedError:
            raise
        except InputError as error:
            raise self.error(str(error)) from None

    def _child(self, key: str | int) -> Node:
        return Node(self.value[key], (*self.keys, key), self.file, self._tree)


def refuse_key(node: Node, known: list[str]) -> None:
    key = str(node.keys[-1])
    raise node.error(f"unknown key {shorten(repr(key))}{suggestion(camel_case(key), known)}")


def _plain(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        return {key: _plain(member) for key, member in value.items()}
    if kind is list:
        return [_plain(item) for item in value]
    if kind is bytes:
        raise TypeError(kind)
    return resolve(value) if kind is Bare else value
