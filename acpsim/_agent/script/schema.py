"""The JSON Schema of script files. Run this module to print it."""

import inspect
from collections.abc import Callable
from typing import Any, get_args, get_type_hints

import msgspec

from acpsim._agent.options import Options, Situation
from acpsim._agent.script.file import FAULT_FIELDS, VERSION
from acpsim._agent.script.file_steps import MAKERS, PARAMETERS, STEP_LISTS, needs_arguments
from acpsim._base.names import camel_case
from acpsim._files.schema import (
    NULL,
    TEXT,
    Schema,
    any_of,
    choice,
    document,
    list_of,
    mapping,
    ref,
    schema_of,
)
from acpsim._protocol.versions import VERSIONS, dialect_for
from acpsim.faults import _catalogue as catalogue

_ANSWER = ref("answer")
_VARYING = ref("answer-or-sequence")
_SPAWNS = {"spawns": ref("spawns")}
_SPECIAL = dict.fromkeys(STEP_LISTS, _ANSWER)


def text() -> str:
    return document("An acpsim script file", options(), definitions())


def options() -> Schema:
    """The keys of a script file. They refer to `definitions`."""
    plain = {field.name: schema_of(field.type) for field in msgspec.structs.fields(Options)}
    rule = mapping({"when": TEXT, "matches": TEXT, "do": _VARYING, "sequence": _ANSWER})
    by_prompt = {"type": "object", "additionalProperties": _VARYING}
    behaviours = {
        "script": any_of(list_of(rule), by_prompt),
        "default": _VARYING,
        "hooks": ref("hooks"),
        "reactions": mapping(dict.fromkeys(get_args(Situation), _ANSWER)),
        "faults": list_of(ref("fault")),
        "replay": TEXT,
    }
    return mapping({"version": {"enum": [VERSION, str(VERSION)]}, **behaviours, **plain})


def definitions() -> dict[str, Schema]:
    bare = [camel_case(MAKERS[name].__name__) for name in MAKERS if not needs_arguments(name)]
    return {
        "answer": any_of(
            {"type": "array", "items": _ANSWER}, ref("step"), TEXT | {"examples": bare}
        ),
        "step": any_of(*(ref(f"step-{name}") for name in MAKERS)),
        **{f"step-{name}": _step(name) for name in MAKERS},
        "hooks": _hooks(),
        "hook": _varying(
            mapping({"before": _VARYING, "after": _VARYING, "result": {"type": "object"}})
        ),
        "answer-or-sequence": _varying(_ANSWER),
        "fault": _fault(),
        "fault-name": choice(list(catalogue.MAKERS)),
        "spawns": schema_of(list[int]),
    }


def _varying(schema: Schema) -> Schema:
    series = mapping({"sequence": {"type": "array", "items": any_of(schema, NULL)}})
    return any_of(schema, series)


def _step(name: str) -> Schema:
    """`{say: Hi}`, `{say: {text: Hi, delay: 1}}`, or `{say: Hi, delay: 1}`."""
    maker, named, is_open = MAKERS[name], dict[str, Schema](), False
    for parameter in PARAMETERS[name].values():
        if parameter.kind is not parameter.VAR_KEYWORD:
            kind = schema_of(parameter.annotation, _SPECIAL)
            is_list = parameter.kind is parameter.VAR_POSITIONAL and kind is not _ANSWER
            named[parameter.name] = list_of(kind) if is_list else kind
        elif parameter.annotation is Any:
            is_open = True
        else:
            fields = get_type_hints(*get_args(parameter.annotation))
            named |= {key: schema_of(kind) for key, kind in fields.items()}
    first = list(named.values())[:1]
    named |= {"do": _ANSWER} if "steps" in named else {}
    nothing = [] if needs_arguments(name) else [{"const": True}]
    head = any_of(*first, mapping(named, is_open=is_open), *nothing) | _about(maker)
    step = mapping({**named, maker.__name__: head}, is_open=is_open)
    # The step's own key must be there, in some spelling.
    return step | {"not": {"propertyNames": {"not": choice([maker.__name__])}}}


def _hooks() -> Schema:
    hook = ref("hook")
    methods = (item for number in VERSIONS for item in dialect_for(number).methods.items())
    served = {name: hook for name, method in methods if method.side == "agent"}
    return {"type": "object", "properties": served, "additionalProperties": hook}


def _fault() -> Schema:
    parameters = {}
    for name, maker in catalogue.MAKERS.items():
        kinds = get_type_hints(maker, include_extras=True)
        if own := {k: schema_of(v) for k, v in kinds.items() if k not in ("return", "spawns")}:
            parameters[name] = any_of(NULL, next(iter(own.values())), mapping(own | _SPAWNS))
    named = {"type": "object", "propertyNames": ref("fault-name"), "properties": parameters}
    fields = {key: schema_of(kind) for key, kind in FAULT_FIELDS.items()} | {"hooks": ref("hooks")}
    others = {"additionalProperties": any_of(NULL, mapping(_SPAWNS))}
    return any_of(ref("fault-name"), named | others, mapping(fields))


def _about(maker: Callable[..., Any]) -> Schema:
    return {"description": (inspect.getdoc(maker) or "").split("\n\n")[0]}


if __name__ == "__main__":
    print(text(), end="")
