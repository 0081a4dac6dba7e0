"""Script files: the options of `fake_agent`, in YAML or JSON."""

import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args, get_type_hints

import msgspec

from acpsim._agent.faults import read_faults
from acpsim._agent.options import Options, Situation, check_option
from acpsim._agent.script.file_steps import keep_texts, read_answer
from acpsim._agent.script.rules import read_hooks
from acpsim._base.errors import InputError
from acpsim._base.match import Matcher, sequence
from acpsim._base.names import fold
from acpsim._fault import Fault, Legality, Outcome
from acpsim._files import read_text
from acpsim._files.document import MAX_JSON_SIZE, Node, parse_document, refuse_key
from acpsim._files.typed import is_blank

VERSION = 1
FAULT_FIELDS: dict[str, Any] = {
    **dict.fromkeys(["name", "summary", "advice"], str),
    "legality": Legality,
    "outcome": Outcome,
    "needs": list[str],
    "spawns": list[int],
}


def load_options(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The keyword options for `fake_agent` that a script file gives, and only those."""
    text = read_text(path, MAX_JSON_SIZE)
    if re.match(r'\s*\{\s*("format": *"acpsim-transcript"|"jsonrpc")', text):
        raise InputError(
            f"{path} is a transcript, not a script; play it with --replay, or replay= in Python"
        )
    return read_options(parse_document(text, os.fspath(path)))


def read_options(root: Node) -> dict[str, Any]:
    """As `load_options`, for a part of any document."""
    root.check_version(VERSION)
    kinds = {field.name: field.type for field in msgspec.structs.fields(Options)}
    options = {}
    for name, node in root.fields([*kinds, *_BEHAVIOURS, "version"], _refuse_option).items():
        with node.blame():
            if name in _BEHAVIOURS and not node.is_null:
                options[name] = _BEHAVIOURS[name](node)
            elif name in kinds and not is_blank(node, kinds[name]):
                options[name] = check_option(name, keep_texts(node, node.read(kinds[name])))
    return options


def _refuse_option(node: Node, known: list[str]) -> None:
    if node.keys[-1] == "methods":
        raise node.error("methods are Python functions; in a file, give a result with `hooks`")
    refuse_key(node, known)


def read_rules(node: Node) -> list[tuple[Matcher, Any]]:
    if node.is_mapping and not (node.get("when") or node.get("matches")):
        return [(text, _varying(answer, read_answer)) for text, answer in node.entries().items()]
    rules: dict[str | re.Pattern[str], Any] = {}
    for rule in node.items():
        fields = rule.fields(("when", "matches", "do", "sequence"))
        if ("when" in fields) == ("matches" in fields):
            raise rule.error("a rule has either `when` (the exact text) or `matches` (a pattern)")
        when = fields.get("when")
        matcher = when.read(str).strip() if when else _pattern(fields["matches"])
        if matcher in rules:
            raise rule.error("an earlier rule matches the same; to vary the answer, use `sequence`")
        if ("do" in fields) == ("sequence" in fields):
            raise rule.error("a rule has either `do` (the answer) or `sequence` (a list of them)")
        if "do" in fields:
            rules[matcher] = _varying(fields["do"], read_answer)
        else:
            rules[matcher] = _sequence(fields["sequence"], read_answer)
    return list(rules.items())


def _pattern(node: Node) -> re.Pattern[str]:
    """`/g./` may be meant for a path, so it cannot be refused. `/tmp/` plainly is one."""
    pattern: re.Pattern[str] = node.read(re.Pattern)
    if re.fullmatch(r"/(?=[^/]*[ .*+?|(\[\\]|[^/]+/i)[^/]+/[gimsu]?", pattern.pattern):
        doubt = node.error(
            "the slashes are a part of this pattern; remove them, or for a path begin with '[/]'"
        )
        warnings.warn_explicit(str(doubt), UserWarning, "acpsim", 0)
    return pattern


def _reactions(node: Node) -> dict[str, Any]:
    return {name: read_answer(each) for name, each in node.fields(get_args(Situation)).items()}


def _hooks(node: Node) -> dict[str, Any]:
    hooks = {}
    for method, hook in node.entries().items():
        hooks[method] = _varying(hook, _hook)
        with hook.blame():
            read_hooks({method: hooks[method]})
    return hooks


def _hook(node: Node) -> dict[str, Any]:
    parts = node.fields(("before", "after", "result"))
    return {
        name: _varying(part, _result if name == "result" else read_answer)
        for name, part in parts.items()
        if not part.is_null
    }


def _result(node: Node) -> Any:
    return node.read(dict[str, Any])


def _varying(node: Node, read: Callable[[Node], Any]) -> Any:
    """What `read` gives, or a sequence of such if `sequence` is the only key."""
    series = node.get("sequence")
    if series and series.is_list and len(node.value) == 1:
        return _sequence(series, read)
    return read(node)


def _sequence(node: Node, read: Callable[[Node], Any]) -> Any:
    with node.blame():
        return sequence(*map(read, node.items()))


def _faults(node: Node) -> list[Any]:
    from acpsim.faults._catalogue import MAKERS, by_name

    faults = []
    for item in node.items():
        if item.is_mapping and item.get("name"):
            faults.append(_own_fault(item))
            continue
        named = item.entries() if item.is_mapping else {item.read(str): None}
        for spelt, params in named.items():
            with (params or item).blame():
                name = next((name for name in MAKERS if fold(name) == fold(spelt)), spelt)
                given = _fault_parameters(params, MAKERS[name]) if params and name in MAKERS else {}
                faults.append(by_name(name, **given))
    read_faults(faults)  # those that conflict are refused here, with the line
    return faults


def _own_fault(node: Node) -> Fault:
    """A fault that the file defines. By default it is legal, and spares the reply."""
    given = node.fields([*FAULT_FIELDS, "hooks"])
    if "hooks" not in given:
        raise node.error("a fault of your own needs `hooks`")
    parts = {key: given[key].read(kind) for key, kind in FAULT_FIELDS.items() if key in given}
    defaults = {"legality": "legal", "summary": parts["name"]}
    with node.blame():
        return Fault(**(defaults | parts), hooks=_hooks(given["hooks"]))


def _fault_parameters(node: Node, maker: Callable[..., Any]) -> dict[str, Any]:
    kinds = {name: kind for name, kind in get_type_hints(maker).items() if name != "return"}
    first = next(iter(kinds))
    given = node.fields(kinds) if node.is_mapping else {first: node}
    if first == "spawns" and not node.is_mapping and not node.is_null:
        raise node.expected("a mapping, as in {spawns: [1]}")
    return {
        name: member.read(kinds[name])
        for name, member in given.items()
        if not is_blank(member, kinds[name])
    }


def _replay(node: Node) -> Path:
    path: Path = Path(node.file).parent / os.path.expanduser(node.read(str))
    if not os.path.isfile(path):
        raise node.error(f"there is no file {path}; the path is relative to this file")
    return path.absolute()


_BEHAVIOURS: dict[str, Callable[[Node], Any]] = {
    "script": read_rules,
    "default": lambda node: _varying(node, read_answer),
    "hooks": _hooks,
    "reactions": _reactions,
    "faults": _faults,
    "replay": _replay,
}
