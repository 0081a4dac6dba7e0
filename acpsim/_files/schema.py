"""JSON Schemas of our files, for editors. They are about as forgiving as `typed.read` is.

An editor offers the usual spelling of a key or a choice, and takes snake_case and kebab-case too.
"""

import json
import re
from collections.abc import Mapping, Sequence
from types import MappingProxyType, NoneType, UnionType
from typing import Annotated, Any, Literal, TypeAlias, Union, get_args, get_origin

import msgspec

from acpsim._base.names import camel_case, snake_case

Schema: TypeAlias = dict[str, Any]

NULL: Schema = {"type": "null"}
TEXT: Schema = {"type": ["string", "number", "boolean"]}
_DIGITS = r"^[-+]?[0-9.][0-9A-Fa-fox_.+-]*$"
_SIMPLE: dict[Any, Schema] = {
    Any: {},
    NoneType: NULL,
    str: TEXT,
    bytes: {"type": "string"},
    re.Pattern: TEXT,
    int: {"type": ["integer", "string"], "pattern": _DIGITS},
    float: {"type": ["number", "string"], "pattern": _DIGITS},
    bool: {"type": ["boolean", "string"], "pattern": "^(yes|no|on|off|true|false)$"},
}
_LIMITS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "min_length": "minItems"}


def schema_of(kind: Any, special: Mapping[Any, Schema] = MappingProxyType({})) -> Schema:
    """Of a type that `typed.read` takes. `special` gives it for those that are read otherwise."""
    origin, args = get_origin(kind) or kind, get_args(kind)
    if kind in special:
        return special[kind]
    if origin in _SIMPLE:
        return _SIMPLE[origin]
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        fields = msgspec.structs.fields(kind)
        return mapping({field.encode_name: schema_of(field.type, special) for field in fields})
    if origin is Literal:
        return choice(args)
    if origin is Annotated:
        limits = {key: getattr(args[1], name) for name, key in _LIMITS.items()}
        return schema_of(args[0], special) | {k: v for k, v in limits.items() if v is not None}
    if origin is Union or origin is UnionType:
        return any_of(*(schema_of(member, special) for member in args))
    if origin is dict:
        keys = {} if args[0] is str else {"propertyNames": schema_of(args[0])}
        return {"type": "object", **keys, "additionalProperties": schema_of(args[1], special)}
    return list_of(schema_of(args[0], special))


def any_of(*schemas: Schema) -> Schema:
    flat = [each for s in schemas for each in (s["anyOf"] if s.keys() == {"anyOf"} else [s])]
    return {"anyOf": [each for place, each in enumerate(flat) if each not in flat[:place]]}


def list_of(item: Schema) -> Schema:
    """A list, or its only item."""
    return any_of({"type": "array", "items": item}, item)


def choice(values: Sequence[Any]) -> Schema:
    spellings = (_any_spelling(str(value)) for value in values)
    others = "|".join(spelt for spelt in spellings if spelt not in values)
    listed = {"enum": list(values)}
    return any_of(listed, {"type": "string", "pattern": f"^({others})$"}) if others else listed


def mapping(members: Mapping[str, Schema], *, is_open: bool = False) -> Schema:
    """A key with no value takes its default. Unless it `is_open`, other keys are errors."""
    spelt = {camel_case(name): _or_null(member) for name, member in members.items()}
    others = {"pattern": f"^({'|'.join(map(_any_spelling, spelt))})$"}
    return {"type": "object", "properties": spelt} | ({} if is_open else {"propertyNames": others})


def document(title: str, root: Schema, definitions: Mapping[str, Schema]) -> str:
    """The text of a schema file. `root` is a `mapping`, which gets the keys that all files take."""
    names = {"anyOf": [root["propertyNames"], {"pattern": r"^(x-|\$schema$)"}]}
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": title}
    body = {**root, "propertyNames": names}
    named = ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in definitions.items())
    lines = [f" {json.dumps(key)}: {json.dumps(value)}," for key, value in (head | body).items()]
    return "\n".join(["{", *lines, ' "definitions": {', named, " }", "}", ""])


def ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _or_null(schema: Schema) -> Schema:
    if "type" in schema:
        kinds = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
        return schema | {"type": list(dict.fromkeys([*kinds, "null"]))}
    about = {key: schema[key] for key in ("description",) if key in schema}
    rest = {key: value for key, value in schema.items() if key not in about}
    return about | any_of(rest, NULL) if rest else about


def _any_spelling(name: str) -> str:
    """A pattern for the name in camelCase, snake_case and kebab-case."""
    first, *rest = map(re.escape, re.findall("^_*[^_]+|[^_]+", snake_case(name)))
    return "".join([first, *(f"[_-]?[{word[0]}{word[0].upper()}]{word[1:]}" for word in rest)])
