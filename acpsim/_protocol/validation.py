"""A close look at a value that the quick check turned down: what is wrong, and what is forgiven.

msgspec stops at the first trouble, and knows nothing of forgiveness, so this walks its types.
"""

from functools import cache
from typing import Any, Literal

import msgspec
from msgspec import inspect as types

from acpsim._base.errors import printable, shorten, suggestion
from acpsim._rpc.codec import encode

_type_info = cache(types.type_info)

_JSON_TYPES: dict[type[types.Type], tuple[str, tuple[type, ...]]] = {
    types.NoneType: ("null", (type(None),)),
    types.BoolType: ("a boolean", (bool,)),
    types.IntType: ("an integer", (int, float)),
    types.FloatType: ("a number", (int, float)),
    types.StrType: ("a string", (str,)),
    types.LiteralType: ("a string", (str,)),
    types.ListType: ("an array", (list, tuple)),
    types.DictType: ("an object", (dict,)),
    types.StructType: ("an object", (dict,)),
}


class Problem(msgspec.Struct):
    """Something amiss at `field`. An `unknown` field is legal; a `forgiven` one is not."""

    field: str
    problem: str
    weight: Literal["refused", "forgiven", "unknown"] = "refused"

    def __str__(self) -> str:
        return f"{self.field} {self.problem}"


def examine(value: Any, shape: Any, field: str) -> tuple[Any, list[Problem]]:
    """`value` without what is forgiven (itself, if that is nothing), and all its problems."""
    problems: list[Problem] = []
    fixed = _walk(value, _type_info(shape), field, problems)
    return fixed if any(problem.weight == "forgiven" for problem in problems) else value, problems


def quote(value: Any) -> str:
    """A value from the wire, short and safe enough for a sentence."""
    if isinstance(value, dict | list | tuple):
        return "an object" if isinstance(value, dict) else "an array"
    if isinstance(value, str):
        value = shorten(value, 60)
    elif not isinstance(value, int | float | None):
        return f"a Python {type(value).__name__}"
    return printable(shorten(encode(value).decode(), 80))


def _walk(value: Any, kind: types.Type, field: str, problems: list[Problem]) -> Any:
    members = kind.types if isinstance(kind, types.UnionType) else (kind,)
    fitting = [member for member in members if _is_of(value, member)]
    if not fitting:
        expected = " or ".join(dict.fromkeys(_JSON_TYPES[type(m)][0] for m in members))
        problems.append(Problem(field, f"must be {expected}, not {quote(value)}"))
        return value
    # A Choice takes anything, so it is only tried for what the other members do not take.
    match fitting[-1] if isinstance(fitting[0], types.CustomType) else fitting[0]:
        case types.StructType():
            return _walk_tagged(value, fitting, field, problems)
        case types.CustomType(cls=choice):
            return _walk_choice(value, choice, field, problems)
        case types.ListType(min_length=1) | types.StrType(min_length=1) if not value:
            problems.append(Problem(field, "must not be empty"))
        case types.ListType(item_type=item):
            return [_walk(v, item, f"{field}[{i}]", problems) for i, v in enumerate(value)]
        case types.DictType(value_type=item):
            return {k: _walk(v, item, _child(field, k), problems) for k, v in value.items()}
        case types.LiteralType(values=values) if value not in values:
            problems.append(_not_among(value, values, field))
        case types.StrType(max_length=int(most)) if len(value) > most:
            problems.append(Problem(field, f"must have at most {most} characters"))
        case types.IntType(ge=least) | types.FloatType(ge=least) if (
            least is not None and value < least
        ):
            problems.append(Problem(field, f"must be at least {least}, not {quote(value)}"))
        case types.IntType(le=most) | types.FloatType(le=most) if most is not None and value > most:
            problems.append(Problem(field, f"must be at most {most}, not {quote(value)}"))
    return value


def _is_of(value: Any, kind: types.Type) -> bool:
    if type(kind) not in _JSON_TYPES:
        return True
    if isinstance(value, bool):
        return isinstance(kind, types.BoolType)
    if isinstance(value, float) and isinstance(kind, types.IntType):
        return value.is_integer()  # JSON does not tell 1.0 from 1
    return isinstance(value, _JSON_TYPES[type(kind)][1])


def _walk_choice(value: Any, choice: Any, field: str, problems: list[Problem]) -> Any:
    tries = [examine(value, option, field) for option in choice.options(value)]
    fixed, found = min(tries, key=lambda tried: _badness(tried[1]))
    problems += found
    return fixed


def _badness(problems: list[Problem]) -> int:
    weights = {problem.weight for problem in problems}
    return 2 if "refused" in weights else "forgiven" in weights


def _walk_tagged(value: Any, structs: list[Any], field: str, problems: list[Problem]) -> Any:
    key = structs[0].tag_field
    for struct in structs:
        if key is None or value.get(key) == struct.tag:
            return _walk_struct(value, struct, field, problems)
    if key in value:
        problems.append(_not_among(value[key], [s.tag for s in structs], f"{field}.{key}"))
    else:
        problems.append(Problem(f"{field}.{key}", "is missing"))
    return value


def _walk_struct(value: Any, struct: types.StructType, field: str, problems: list[Problem]) -> Any:
    fixed = dict(value)
    known = {struct.tag_field, "_meta"}
    for member in struct.fields:
        key = member.encode_name
        known.add(key)
        if key in value:
            _walk_member(fixed, member, f"{field}.{key}", problems)
        elif member.required:
            problems.append(Problem(f"{field}.{key}", "is missing"))
    if struct.forbid_unknown_fields:
        unknown = (key for key in value if key not in known)
        problems += (
            Problem(_child(field, key), "is no field of the protocol", "unknown") for key in unknown
        )
    return fixed


def _walk_member(owner: Any, member: types.Field, field: str, problems: list[Problem]) -> None:
    """Check one field of `owner`, and fix it there."""
    key, kind, forgives = member.encode_name, member.type, None
    if isinstance(kind, types.Metadata):
        forgives, kind = (kind.extra or {})["forgives"], kind.type
    value = owner[key]
    if forgives in ("items", "only items") and isinstance(value, list | tuple):
        array: Any = kind.types[0] if isinstance(kind, types.UnionType) else kind
        owner[key] = []
        for index, item in enumerate(value):
            start = len(problems)
            item = _walk(item, array.item_type, f"{field}[{index}]", problems)
            if not _forgive(problems, start):
                owner[key].append(item)
        if array.min_length and not owner[key]:
            problems.append(Problem(field, "must not be empty"))
        return
    start = len(problems)
    owner[key] = _walk(value, kind, field, problems)
    is_forgiven = forgives in ("anything", "items") or (forgives == "null" and value is None)
    if is_forgiven and not getattr(kind, "min_length", 0) and _forgive(problems, start):
        if member.required:
            owner[key] = []  # only arrays are both required and forgiven
        else:
            del owner[key]


def _forgive(problems: list[Problem], start: int) -> bool:
    """Forgive the problems from `start` on. Returns whether that was needed."""
    refused = [problem for problem in problems[start:] if problem.weight == "refused"]
    for problem in refused:
        problem.weight = "forgiven"
    return bool(refused)


def _not_among(value: Any, choices: Any, field: str) -> Problem:
    hint = suggestion(value if isinstance(value, str) else "", choices)
    return Problem(field, f"cannot be {quote(value)}{hint}")


def _child(field: str, key: object) -> str:
    return f"{field}.{printable(shorten(str(key), 60))}"
