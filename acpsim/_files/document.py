"""Documents in YAML or JSON, read as people type them.

    root = load_document(path)
    root.check_version(1)
    saved = root.read(Saved)  # a msgspec.Struct

Every InputError names the file, the line and the key.
"""

import json
import os
import re
from collections.abc import Mapping
from typing import Any

from acpsim._base.errors import InputError, shorten
from acpsim._files import MIB, read_text
from acpsim._files.formats import check_version
from acpsim._files.json_parser import NotJson, parse_json
from acpsim._files.place import OnUnknown, Place, PlacedError
from acpsim._files.place import refuse_key as refuse_key
from acpsim._files.tree import Tree
from acpsim._files.typed import read

MAX_JSON_SIZE = 64 * MIB
MAX_YAML_SIZE = MIB


class Node(Place):
    __slots__ = ()

    def read(self, kind: Any, on_unknown: OnUnknown | None = None) -> Any:
        """The value as `kind`: see `acpsim._files.typed` for the types and how each is read."""
        return read(self, kind, on_unknown)

    def check_version(self, newest: int) -> None:
        """Refuse a `version` that cannot be read. A mapping that states none is of version 1."""
        if node := self.get("version"):
            with node.blame():
                check_version(node.read(int), newest)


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
