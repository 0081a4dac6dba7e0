"""YAML, as ruamel composes it, within our limits and with no type guessed."""

import base64
import re
import warnings
from typing import Any

from ruamel.yaml import YAML, MappingNode, ScalarNode
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import Reader, ReaderError
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scanner import Scanner
from ruamel.yaml.tag import Tag

from acpsim._base.errors import InputError, shorten
from acpsim._files import MIB
from acpsim._files.tree import MAX_DEPTH, TOO_DEEP, Bare, Keys, Tree, is_null

MAX_ALIASED_VALUES = 100_000
MAX_ALIASED_TEXT = 16 * MIB

_CORE_TAG = "tag:yaml.org,2002:"
_UNTAGGED = "?"
_SCALAR_TAGS = (_UNTAGGED, "str", "int", "float", "bool", "null", "timestamp", "binary")
_PLACEHOLDER = re.compile(r"\{\{ *[\w.]+ *\}\}")
_QUOTE = "put the text in quotes"


def parse_yaml(text: str, name: str) -> Tree:
    yaml, values = _lenient_yaml(text), _Values(text, name)
    try:
        with warnings.catch_warnings(action="ignore"):
            documents = list(yaml.compose_all(text))
    except MarkedYAMLError as error:
        raise _syntax_error(error, text, name) from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InputError(
            f"{name}:{line}: YAML does not allow the character U+{error.character:04X}; "
            f'remove it, or write "\\u{error.character:04x}" in double quotes'
        ) from None
    except (RecursionError, AssertionError, ValueError, OverflowError) as error:
        problem = TOO_DEEP if isinstance(error, RecursionError) else f"not valid YAML: {error}"
        raise InputError(f"{name}:{yaml.scanner.line}: {problem}") from None
    filled = [(node, root) for node in documents if not is_null(root := values.of(node, 1))]
    if len(filled) > 1:
        raise values.error(filled[1][0], "a second document begins here; keep one to a file")
    top, root = filled[0] if filled else (None, None)

    def line_of(keys: Keys) -> int:
        node: Any = top
        place = node
        for key in keys:
            place, node = [node.value[key]] * 2 if type(key) is int else values.members(node)[key]
        return _line(place)

    return Tree(root, line_of)


def _lenient_yaml(text: str) -> YAML:
    """ruamel, with some characters taken as their typist meant them.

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

    yaml = YAML(typ="safe", pure=True)
    yaml.Reader, yaml.Scanner, yaml.Resolver = Lenient, _Scanner, _NoGuesses
    return yaml


class _Scanner(Scanner):
    line = 1  # ruamel's reader forgets it when it fails

    def fetch_more_tokens(self) -> Any:
        self.scan_to_next_token()
        self.line = self.reader.line + 1
        if self.flow_level > MAX_DEPTH:  # its look ahead is slow in deep brackets
            raise RecursionError
        return super().fetch_more_tokens()

    def scan_block_scalar_indentation(self) -> Any:
        """ruamel refuses a block of text that begins with a line of spaces; YAML does not."""
        breaks, spaces = [], 0
        while (character := self.reader.peek(spaces)) in " \n":
            if character == "\n":
                self.reader.forward(spaces + 1)
                breaks.append(character)
            spaces = spaces + 1 if character == " " else 0
        _, indent, end = super().scan_block_scalar_indentation()
        return breaks, indent, end


class _NoGuesses(VersionedResolver):
    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        return Tag(suffix=_UNTAGGED)


class _Values:
    """Turns nodes into values. An alias is the same node once more, and counts toward a limit."""

    def __init__(self, text: str, name: str) -> None:
        self._text, self._name = text, name
        self._seen: set[object] = set()
        self._members: dict[object, dict[Any, tuple[Any, Any]]] = {}
        self._aliased_values = self._aliased_text = 0

    def of(self, node: Any, depth: int) -> Any:
        if node in self._seen:
            self._count_alias(node, 1, len(node.value) if isinstance(node, ScalarNode) else 0)
        self._seen.add(node)
        if isinstance(node, ScalarNode):
            return self._scalar(node)
        self._tag(node, _UNTAGGED, "map", "seq")
        if depth > MAX_DEPTH:
            raise self.error(node, f"{TOO_DEEP}; or an alias stands inside its own anchor")
        if not isinstance(node, MappingNode):
            return [self.of(item, depth + 1) for item in node.value]
        placeholder = _PLACEHOLDER.match(self._text, node.start_mark.index)
        if placeholder and node.flow_style:  # to YAML, {{prompt}} is a mapping in a mapping
            if node.end_mark.index != placeholder.end():
                raise self.error(node, f"if this is a text that begins with {{, {_QUOTE}")
            return placeholder[0]
        return {key: self.of(item, depth + 1) for key, (_, item) in self.members(node).items()}

    def members(self, node: Any, depth: int = 1) -> dict[Any, tuple[Any, Any]]:
        """The nodes of each key and its value, with those that `<<` merges."""
        if node not in self._members:
            own: dict[Any, tuple[Any, Any]] = {}
            merged: list[Any] = []
            for key, value in node.value:
                if not isinstance(name := self.of(key, depth + 1), str):
                    raise self.error(key, f"a key must be a text; if this is one, {_QUOTE}")
                if name in own:
                    raise self.error(
                        key,
                        f"the key {shorten(repr(name))} is given twice (first on line "
                        f"{_line(own[name][0])}); keep one, or start a new list item with '- '",
                    )
                if type(name) is Bare and name == "<<":
                    merged += value.value if value.id == "sequence" else [value]
                else:
                    own[str(name)] = key, value
            for source in merged:
                if not isinstance(source, MappingNode) or depth > MAX_DEPTH:
                    raise self.error(node, "<< merges another mapping, or a list of mappings")
                theirs = self.members(source, depth + 1)
                self._count_alias(node, len(theirs) + 1, 0)
                own |= {name: pair for name, pair in theirs.items() if name not in own}
            self._members[node] = own
        return self._members[node]

    def error(self, node: Any, problem: str) -> InputError:
        return InputError(f"{self._name}:{_line(node)}: {problem}")

    def _count_alias(self, node: Any, values: int, characters: int) -> None:
        self._aliased_values += values
        self._aliased_text += characters
        if self._aliased_values > MAX_ALIASED_VALUES or self._aliased_text > MAX_ALIASED_TEXT:
            limit = f"{MAX_ALIASED_VALUES:,} values or {MAX_ALIASED_TEXT // MIB} MiB of text"
            raise self.error(node, f"aliases expand past the limit of {limit}")

    def _scalar(self, node: Any) -> str | bytes:
        if (tag := self._tag(node, *_SCALAR_TAGS)) == "binary":
            try:
                return base64.b64decode("".join(node.value.split()), validate=True)
            except ValueError as error:
                raise self.error(node, f"not valid YAML: {error}") from None
        if node.style == '"':  # ruamel leaves the halves of an escaped surrogate pair apart
            halves: bytes = node.value.encode("utf-16", "surrogatepass")
            return halves.decode("utf-16", "surrogatepass")
        return str(node.value) if node.style or tag == "str" else Bare(node.value)

    def _tag(self, node: Any, *allowed: str) -> str:
        if (tag := str(node.tag).removeprefix(_CORE_TAG)) not in allowed:
            raise self.error(node, f"the tag {node.tag} is not supported; if it is text, {_QUOTE}")
        return tag


def _line(node: Any) -> int:
    return int(node.start_mark.line) + 1


def _syntax_error(error: MarkedYAMLError, text: str, name: str) -> InputError:
    problem, context = str(error.problem), str(error.context)
    mark: Any = error.problem_mark
    if error.context_mark and (mark is None or "stream" in problem or "simple key" in context):
        mark = error.context_mark  # what was left open, rather than where that came to light
    lines = text.split("\n")
    number = min(mark.line, len(lines) - 1)
    line = lines[number]
    if re.match(r" *\t", line):
        fix = "indent with spaces, not tabs"
    elif "alias" in problem:
        fix = f"put its &anchor above it; if it is text, {_QUOTE}"
    elif "escape" in problem:
        fix = "a backslash in double quotes begins an escape; use single quotes"
    elif "mapping values" in problem:
        fix = f"check the indentation; if a text holds ': ', {_QUOTE}"
    elif re.search(r"[:-] +[{\[@`%*&!|>]", line):
        fix = f"close each bracket; if a text begins with one, or with one of @`%*&!|>, {_QUOTE}"
    else:
        fix = "check the indentation, and that each quote and bracket is closed"
    shown = shorten(line.strip(), 100)
    return InputError(f"{name}:{number + 1}: not valid YAML: {problem}; {fix}\n    {shown}")
