"""Steps in a script file, read by the signatures of the functions in `acpsim.steps`."""

import inspect
import re
from collections.abc import Callable
from difflib import get_close_matches
from typing import Any

from acpsim import steps
from acpsim._base.errors import shorten, suggestion
from acpsim._base.names import camel_case, fold
from acpsim._files.document import Node, refuse_key
from acpsim._files.typed import is_blank
from acpsim.steps import Step

MAKERS: dict[str, Callable[..., Step]] = {
    fold(name): getattr(steps, name) for name in steps.__all__ if name.islower()
}
PARAMETERS = {name: inspect.signature(maker).parameters for name, maker in MAKERS.items()}

STEP_LISTS = (steps.Steps, "Steps | None")

# Said by mistake, these would let a test pass that should have seen the agent hang or die.
_DRASTIC = ("hang", "crash", "closestdout")

# Scripts could say these words before they named steps.
_ALSO_TEXTS = ("rewrite", "background", "unprompted")

# In the mappings of options and steps, ACP takes only text for these.
_TEXT_KEYS = ("id", "name", "title", "version", "description", "content", "optionId", "modelId")


def read_answer(node: Node) -> list[Step]:
    """A text, a step, or lists of them."""
    if node.is_list:
        return [step for item in node.items() for step in read_answer(item)]
    with node.blame():
        return [_step(node) if node.is_mapping else _text_or_step(node)]


def keep_texts(node: Node, value: Any) -> Any:
    """`value` as read from `node`, with `version: 1.10` and its like as the text that was typed."""
    if isinstance(value, list):
        return [keep_texts(*pair) for pair in zip(node.items(), value, strict=True)]
    if isinstance(value, dict):
        for key, member in node.entries().items():
            if key in _TEXT_KEYS and isinstance(value[key], int | float):
                value[key] = member.read(str)
    return value


def _text_or_step(node: Node) -> Step:
    if node.is_null and not node.value:
        raise node.expected("a text or a step", "; write [] for none")
    text: str = node.read(str)
    name = fold(text)
    if name in MAKERS and re.fullmatch(r"[a-z][\w-]*\w", text) and not needs_arguments(name):
        return MAKERS[name]()
    if meant := _meant_step(text):
        spelt = camel_case(MAKERS[meant].__name__)
        forms = [f"`{spelt}`"] * (not needs_arguments(meant))
        forms += [f"`{spelt}: {first.upper()}`" for first in list(PARAMETERS[meant])[:1]]
        raise node.error(
            f"{shorten(repr(text))} looks like a step; write {' or '.join(forms)} for that, "
            "or put `say: ` in front to send it as text"
        )
    return steps.say(text)


def _meant_step(text: str) -> str | None:
    """The step that a text is a near miss of: `sleep`, `crash(1)`, `sleep 2`, `say:hi`, `Hang`."""
    call = re.fullmatch(r"([a-z][\w-]*)(\(.*\)|:\S.*| -?[\d.]+)?", text)
    if call and fold(call[1]) in MAKERS and fold(call[1]) not in _ALSO_TEXTS:
        return fold(call[1])
    if not re.fullmatch(r"[\w-]{3,15}|close std\w+", text):
        return None
    shuffled = [name for name in _DRASTIC if sorted(name) == sorted(fold(text))]
    return next(iter(shuffled or get_close_matches(fold(text), _DRASTIC, 1, 0.85)), None)


def needs_arguments(name: str) -> bool:
    return any(p.default is p.empty and p.kind != p.VAR_KEYWORD for p in PARAMETERS[name].values())


def _step(node: Node) -> Step:
    """`{say: Hi}`, `{say: {text: Hi, delay: 1}}`, or `{say: Hi, delay: 1}`."""
    entries = node.entries()
    key = _step_key(node, entries)
    name, head = fold(key), entries.pop(key)
    parameters = PARAMETERS[name]
    first = next(iter(parameters.values()), None)
    given: dict[str, Node] = {}
    members = list(entries.items())
    if head.is_mapping and (name != "update" or head.get("update")):
        members += head.entries().items()
    elif _says_nothing(head, name):
        pass
    elif first is None:
        raise head.error(f"{key} takes no argument")
    else:
        given[first.name] = head
    extra = {}
    for spelt, member in members:
        parameter = _parameter(name, spelt, member)
        if parameter is None:
            extra[spelt] = member.read(str if fold(spelt) in ("toolcallid", "name") else Any)
        elif given.setdefault(parameter, member) is not member:
            raise member.error(f"{camel_case(parameter)!r} is given twice")
    return _call(head, name, given, extra)


def _step_key(node: Node, entries: dict[str, Node]) -> str:
    keys = [key for key in entries if fold(key) in MAKERS]
    # `ask` is a step, and also an argument of `tool`.
    arguments = {fold(name) for key in keys for name in PARAMETERS[fold(key)] if name != key}
    keys = [key for key in keys if fold(key) not in arguments]
    if len(keys) > 1:
        raise entries[keys[1]].error(f"this is a second step after {keys[0]}; begin each with '- '")
    if keys:
        return keys[0]
    if not entries:
        raise node.error("a step needs a name, as in `say: Hi`")
    key, member = next(iter(entries.items()))
    if fold(key) == "sequence":
        raise member.error("a sequence is a list of whole answers, and cannot be inside one")
    names = [camel_case(maker.__name__) for maker in MAKERS.values()]
    raise member.error(
        f"unknown step {shorten(repr(key))}{suggestion(camel_case(key), names)} "
        "(a text with ': ' in it needs quotes)"
    )


def _says_nothing(head: Node, name: str) -> bool:
    """Whether a step's value stands for no argument, as in `hang:` and `crash: true`."""
    return not needs_arguments(name) and (head.is_null or str(head.value).lower() == "true")


def _parameter(name: str, spelt: str, member: Node) -> str | None:
    """The parameter that a key spells, or None for a field that goes to the wire."""
    parameters = PARAMETERS[name]
    named = {fold(p.name): p.name for p in parameters.values() if p.kind != p.VAR_KEYWORD}
    if "steps" in named:
        named["do"] = "steps"
    if fold(spelt) in named:
        return named[fold(spelt)]
    takes_fields = any(p.kind == p.VAR_KEYWORD for p in parameters.values())
    is_raw = fold(spelt).startswith(("raw", "stop", "locations"))  # no slips for output or options
    if not takes_fields or (not is_raw and get_close_matches(fold(spelt), named, 1, 0.75)):
        refuse_key(member, [camel_case(parameter) for parameter in named.values()])
    return None


def _call(head: Node, name: str, given: dict[str, Node], extra: dict[str, Any]) -> Step:
    args, keywords = [], {}
    for parameter in PARAMETERS[name].values():
        node = given.get(parameter.name)
        if parameter.kind == parameter.VAR_KEYWORD:
            continue
        if parameter.default is not parameter.empty:
            if node and not is_blank(node, parameter.annotation):
                keywords[parameter.name] = _argument(node, parameter)
        elif node is None:
            raise head.error(f"the key {camel_case(parameter.name)!r} is missing")
        elif parameter.kind == parameter.VAR_POSITIONAL:
            args += [_argument(item, parameter) for item in node.items()]
        else:
            args.append(_argument(node, parameter))
    return MAKERS[name](*args, **keywords, **extra)


def _argument(node: Node, parameter: inspect.Parameter) -> Any:
    if parameter.annotation in STEP_LISTS:
        return read_answer(node)
    value = node.read(parameter.annotation)
    return keep_texts(node, value) if parameter.name in ("entries", "options") else value
