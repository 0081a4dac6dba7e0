"""YAML, built from ruamel's events, so that limits hold as it is read and no type is guessed."""

import base64
import re
import warnings
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import Reader, ReaderError
from ruamel.yaml.scanner import Scanner

from acpsim._base.errors import InputError, shorten
from acpsim._files import MIB
from acpsim._files.tree import MAX_DEPTH, TOO_DEEP, Bare, Keys, Tree, is_null

MAX_ALIASED_VALUES = 100_000
MAX_ALIASED_TEXT = 16 * MIB

_CORE_TAG = "tag:yaml.org,2002:"
_PLACEHOLDER = re.compile(r"\{\{ *[\w.]+ *\}\}")
_QUOTE = "put the text in quotes"


class _TooDeep(Exception):
    pass


def parse_yaml(text: str, name: str) -> Tree:
    builder = _Builder(text, name)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            root = builder.document()
    except MarkedYAMLError as error:
        raise _syntax_error(error, text, name) from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InputError(
            f"{name}:{line}: YAML does not allow the character U+{error.character:04X}; "
            f'remove it, or write "\\u{error.character:04x}" in double quotes'
        ) from None
    except _TooDeep:
        raise InputError(f"{name}:{builder.line}: {TOO_DEEP}") from None
    except InputError:
        raise
    except (AssertionError, ValueError, OverflowError) as error:  # a %YAML version; an escape
        raise InputError(f"{name}:{builder.line}: not valid YAML: {error}") from None

    def line_of(keys: Keys) -> int:
        value, line = root, builder.first_line
        for key in keys:
            value, line = value[key], builder.lines[id(value)][key]
        return line

    return Tree(root, line_of)


def _events(text: str) -> Iterator[Any]:
    """ruamel's events, with some characters taken as their typist meant them.

    ruamel refuses a tab that follows the indentation, and takes three rare characters for line
    ends; YAML 1.2 does neither. Text that is pasted from a web page has no-break spaces for spaces.
    It decides by `peek` but copies text by `prefix`, so only what it peeks at need be changed.
    """

    seen = re.sub("[\x85\u2028\u2029]", "x", text)
    seen = re.sub(
        r"(?m)^[ \xa0]*(?:-[ \xa0]+)*|:[ \xa0]+", lambda m: m[0].replace("\xa0", " "), seen
    )
    seen = re.sub(r"(?m)\S.*|^[ \t]+$", lambda line: line[0].replace("\t", " "), seen) + "\0"

    class Lenient(Reader):
        def peek(self, index: int = 0) -> str:
            return seen[self.index + index]

    class Shallow(Scanner):
        def fetch_flow_collection_start(self, *args: Any, **kwargs: Any) -> None:
            if self.flow_level > MAX_DEPTH:  # its look ahead is slow in deep brackets
                raise _TooDeep
            super().fetch_flow_collection_start(*args, **kwargs)

    yaml = YAML(typ="safe", pure=True)
    yaml.Reader, yaml.Scanner = Lenient, Shallow
    yield from yaml.parse(text)


class _Builder:
    def __init__(self, text: str, name: str) -> None:
        self._text = text
        self._name = name
        self._events = _events(text)
        self._anchors: dict[str, tuple[Any, int, int, int]] = {}
        self._values = self._characters = self._deepest = 0
        self._aliased_values = self._aliased_text = 0
        self._kept: list[object] = []  # so that no id in `lines` is used again
        self.lines: dict[int, dict[str | int, int]] = {}
        self.line = self.first_line = 1

    def document(self) -> Any:
        root = None
        while not isinstance(event := self._next(), events.StreamEndEvent):
            if isinstance(event, events.NodeEvent):
                line = self.line
                if is_null(value := self._value(event, 1)):
                    continue
                if root is not None:
                    raise self._error("a second document begins here; keep one to a file", line)
                root, self.first_line = value, line
        return root

    def _next(self) -> Any:
        event = next(self._events)
        self.line = event.start_mark.line + 1
        return event

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, events.AliasEvent):
            return self._alias(event.anchor, depth)
        values, characters, deepest = self._values, self._characters, self._deepest
        self._values += 1
        self._deepest = depth - 1
        if isinstance(event, events.ScalarEvent):
            value: Any = self._scalar(event)
        else:
            self._check_tag(event.tag, "map", "seq")
            self._reach(depth)
            is_map = isinstance(event, events.MappingStartEvent)
            value = self._mapping(event, depth) if is_map else self._sequence(depth)
        if event.anchor:
            size = (self._values - values, self._characters - characters)
            self._anchors[event.anchor] = (value, *size, self._deepest - depth)
        self._deepest = max(deepest, self._deepest)
        return value

    def _reach(self, depth: int) -> None:
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise _TooDeep

    def _alias(self, anchor: str, depth: int) -> Any:
        if anchor not in self._anchors:
            raise self._error(
                f"*{anchor} refers to no finished &{anchor} above it; if it is text, {_QUOTE}"
            )
        value, values, characters, height = self._anchors[anchor]
        self._reach(depth + height)
        self._values += values
        self._characters += characters
        self._aliased_values += values
        self._aliased_text += characters
        if self._aliased_values > MAX_ALIASED_VALUES or self._aliased_text > MAX_ALIASED_TEXT:
            raise self._error(
                f"aliases expand past the limit of {MAX_ALIASED_VALUES:,} values "
                f"or {MAX_ALIASED_TEXT // MIB} MiB of text"
            )
        return value

    def _scalar(self, event: Any) -> str | bytes:
        self._check_tag(event.tag, "str", "int", "float", "bool", "null", "timestamp", "binary")
        self._characters += len(event.value)
        if event.tag == _CORE_TAG + "binary":
            return base64.b64decode("".join(event.value.split()), validate=True)
        if event.style == '"':  # ruamel leaves the halves of an escaped surrogate pair apart
            halves: bytes = event.value.encode("utf-16", "surrogatepass")
            return halves.decode("utf-16", "surrogatepass")
        is_text = event.style or event.tag == _CORE_TAG + "str"
        return str(event.value) if is_text else Bare(event.value)

    def _check_tag(self, tag: str | None, *allowed: str) -> None:
        if tag is not None and tag.removeprefix(_CORE_TAG) not in allowed:
            raise self._error(f"the tag {tag} is not supported; if it is text, {_QUOTE}")

    def _sequence(self, depth: int) -> list[Any]:
        items: list[Any] = []
        lines = self._lines_for(items)
        while not isinstance(event := self._next(), events.SequenceEndEvent):
            lines[len(items)] = self.line
            items.append(self._value(event, depth + 1))
        return items

    def _mapping(self, start: Any, depth: int) -> dict[str, Any] | str:
        placeholder = _PLACEHOLDER.match(self._text, start.start_mark.index)
        if placeholder and start.flow_style:  # to YAML, {{prompt}} is a mapping in a mapping
            unclosed = 1
            while unclosed:
                event = self._next()
                unclosed += isinstance(event, events.CollectionStartEvent)
                unclosed -= isinstance(event, events.CollectionEndEvent)
            if event.end_mark.index != placeholder.end():
                raise self._error(f"if this is a text that begins with {{, {_QUOTE}")
            return placeholder[0]
        mapping: dict[str, Any] = {}
        lines = self._lines_for(mapping)
        merged = []
        while not isinstance(event := self._next(), events.MappingEndEvent):
            line = self.line
            key = self._value(event, depth + 1)
            if not isinstance(key, str):
                raise self._error(f"a key must be a text; if this is one, {_QUOTE}", line)
            if key in mapping:
                raise self._error(
                    f"the key {shorten(repr(key))} is given twice (first on line {lines[key]}); "
                    "keep one, or start a new list item with '- '"
                )
            value = self._value(self._next(), depth + 1)
            if type(key) is Bare and key == "<<":
                merged += [(part, line) for part in (value if type(value) is list else [value])]
            else:
                mapping[str(key)], lines[key] = value, line
        for source, line in merged:
            if not isinstance(source, dict):
                raise self._error("<< merges a mapping, or a list of mappings", line)
            for key in source.keys() - mapping.keys():
                lines[key] = self.lines[id(source)][key]
            mapping |= {key: value for key, value in source.items() if key not in mapping}
        return mapping

    def _lines_for(self, container: object) -> dict[str | int, int]:
        self._kept.append(container)
        return self.lines.setdefault(id(container), {})

    def _error(self, problem: str, line: int | None = None) -> InputError:
        return InputError(f"{self._name}:{line or self.line}: {problem}")


def _syntax_error(error: MarkedYAMLError, text: str, name: str) -> InputError:
    problem, context = str(error.problem), str(error.context)
    mark: Any = error.problem_mark
    if error.context_mark and (mark is None or "stream" in problem or "simple key" in context):
        mark = error.context_mark  # what was left open, rather than where that came to light
    lines = text.split("\n")
    number = min(mark.line, len(lines) - 1)
    line = lines[number]
    if re.match(r" *\t", line):
        mend = "indent with spaces, not tabs"
    elif "escape" in problem:
        mend = "a backslash in double quotes begins an escape; use single quotes"
    elif "mapping values" in problem:
        mend = f"check the indentation; if a text holds ': ', {_QUOTE}"
    elif re.search(r"[:-] +[{\[@`%*&!|>]", line):
        mend = f"close each bracket; if a text begins with one, or with one of @`%*&!|>, {_QUOTE}"
    else:
        mend = "check the indentation, and that each quote and bracket is closed"
    shown = shorten(line.strip(), 100)
    return InputError(f"{name}:{number + 1}: not valid YAML: {problem}; {mend}\n    {shown}")
