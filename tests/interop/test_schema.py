"""Holds acpsim's types to the official schema, on payloads that are generated from it."""

import copy
import random
from functools import cache

import pytest

from acpsim import RpcError
from acpsim._protocol.dialect import fits as fits_our_type
from acpsim._protocol.v1.dialect import V1
from acpsim._protocol.v1.table import METHODS
from acpsim._protocol.v1.types.updates import UPDATE_KINDS
from acpsim._protocol.validation import examine
from tests.node import SCHEMA
from tests.schema import (
    assert_fits_schema,
    definition_names,
    definitions,
    needs_schema,
    validator,
)

pytestmark = needs_schema

PARTS = sorted(definition_names()) if SCHEMA.exists() else []
ACCEPT = {"params": V1.accept_params, "result": V1.accept_result}
SCALARS = {
    "null": [None],
    "boolean": [True, False],
    "integer": [0, 7],
    "number": [0.5, 3],
    "string": ["x", "é"],
}
GONE = object()
WRONG = [GONE, None, True, -1, 2.0, 0.5, 70000, "", "other\ud83d", [], [None], {}, {"a": None}]


def generate(node, rng, fullness):
    """A value for a node of the schema. `fullness` is the chance of each optional field."""
    if "$ref" in node:
        return generate(definitions()[node["$ref"].rpartition("/")[2]], rng, fullness)
    if "const" in node:
        return node["const"]
    parts = list(node.get("allOf", []))
    if branches := node.get("oneOf") or node.get("anyOf"):
        parts.append(rng.choice(branches))
    values = [generate(part, rng, fullness) for part in parts]
    kind = node.get("type")
    kind = rng.choice([kind[0], *kind]) if isinstance(kind, list) else kind
    if kind == "object" or "properties" in node:
        value = {
            key: generate(child, rng, fullness)
            for key, child in node.get("properties", {}).items()
            if key in node.get("required", ()) or rng.random() < fullness
        }
        if isinstance(node.get("additionalProperties"), dict):
            value["key"] = generate(node["additionalProperties"], rng, fullness)
        for more in values:
            value.update(more)
        return value
    if values:
        return values[0]
    if kind == "array":
        return [generate(node["items"], rng, fullness) for _ in range(rng.choice([0, 1, 1, 2]))]
    return rng.choice(SCALARS[kind or "string"])


def places(value, path=(), label=()):
    """Each path into a value, with a label that tells the variants of a union apart."""
    if isinstance(value, dict):
        tags = ("sessionUpdate", "type", "mode", "state", "stopReason", "action", "outcome")
        label += tuple(value[tag] for tag in tags if isinstance(value.get(tag), str))
        for key, child in value.items():
            yield (*path, key), (*label, key)
            yield from places(child, (*path, key), (*label, key))
    elif isinstance(value, list):
        for index, child in enumerate(value):
            yield (*path, index), (*label, "[]")
            yield from places(child, (*path, index), (*label, "[]"))


def replaced(value, path, new):
    owner = value = copy.deepcopy(value)
    for key in path[:-1]:
        owner = owner[key]
    if new is GONE:
        del owner[path[-1]]
    else:
        owner[path[-1]] = new
    return value


@cache
def samples(method, part):
    """Small payloads that between them reach each field: (payload, the paths that are new)."""
    rng, seen, found = random.Random(method + part), set(), []
    node = definitions()[definition_names()[method, part]]
    rounds = 1500 if method in ("session/update", "elicitation/create") else 100
    for fullness in (0, 0.2, 0.5, 0.9):
        for _ in range(rounds):
            value = generate(node, rng, fullness)
            new = {label[-3:]: path for path, label in places(value) if label[-3:] not in seen}
            if new or not found:
                seen.update(new)
                found.append((value, list(new.values())))
    return found


def assert_judged_alike(method, part, value):
    schema = validator(definition_names()[method, part])
    shape = V1.shape(getattr(METHODS[method], part))
    valid = schema.is_valid(value)
    problems = [
        problem for problem in examine(value, shape, part)[1] if problem.weight != "unknown"
    ]
    assert valid == (not problems), (value, problems)
    assert valid or not fits_our_type(value, shape), value
    before = copy.deepcopy(value)
    try:
        accepted = ACCEPT[part](method, value)
    except RpcError as error:
        assert not valid and error.code == -32602
    else:
        assert accepted is value if valid else schema.is_valid(accepted), (value, accepted)
    assert value == before


def test_the_methods_and_update_kinds_are_the_schemas():
    ours = {
        (name, part): method.side.replace("both", "protocol")
        for name, method in METHODS.items()
        for part in (["params"] if method.notification else ["params", "result"])
    }
    assert ours == {key: definitions()[name]["x-side"] for key, name in definition_names().items()}
    assert len(METHODS) == 25
    kinds = definitions()["SessionUpdate"]["oneOf"]
    assert {kind["properties"]["sessionUpdate"]["const"] for kind in kinds} == UPDATE_KINDS


@pytest.mark.parametrize(("method", "part"), PARTS)
def test_valid_payloads_take_the_quick_path(method, part):
    shape = V1.shape(getattr(METHODS[method], part))
    for value, _ in samples(method, part):
        assert fits_our_type(value, shape), value
        assert examine(value, shape, part) == (value, [])
        assert ACCEPT[part](method, value) is value


@pytest.mark.parametrize(("method", "part"), PARTS)
def test_some_mutations_are_judged_as_the_schema_judges_them(method, part):
    rng = random.Random(0)
    spots = [(value, path) for value, paths in samples(method, part) for path in paths]
    for value, path in rng.choices(spots, k=10):
        assert_judged_alike(method, part, replaced(value, path, rng.choice(WRONG)))


@pytest.mark.slow
@pytest.mark.parametrize(("method", "part"), PARTS)
def test_each_mutation_of_each_field_is_judged_as_the_schema_judges_it(method, part):
    for value, paths in samples(method, part):
        assert validator(definition_names()[method, part]).is_valid(value)
        for path in paths:
            for wrong in WRONG:
                assert_judged_alike(method, part, replaced(value, path, wrong))


def forgiven(node, value):
    """`value` as the schema's own x-deserialize annotations fix it, or GONE if they do not."""
    if fits(node, value):
        return value
    if "$ref" in node:
        return forgiven(definitions()[node["$ref"].rpartition("/")[2]], value)
    if isinstance(value, list) and "items" in node:
        items = [forgiven(node["items"], item) for item in value]
        if node.get("x-deserialize-skip-invalid-items"):
            items = [item for item in items if item is not GONE]
        return GONE if GONE in items else items
    if isinstance(value, dict):
        value, fields = dict(value), node.get("properties", {})
        for key in list(value):
            child = fields.get(key, node.get("additionalProperties"))
            if not isinstance(child, dict):
                continue
            on_null = value[key] is None and child.get("x-deserialize-default-on-null")
            if (fixed := forgiven(child, value[key])) is not GONE:
                value[key] = fixed
            elif not on_null and not child.get("x-deserialize-default-on-error"):
                return GONE
            elif key in node.get("required", ()):
                value[key] = []
            else:
                del value[key]
    for part in node.get("allOf", []):
        if (value := forgiven(part, value)) is GONE:
            return GONE
    tries = (forgiven(branch, value) for branch in node.get("oneOf") or node.get("anyOf") or [{}])
    return next((tried for tried in tries if tried is not GONE and fits(node, tried)), GONE)


def fits(node, value):
    return validator("Error").evolve(schema=node).is_valid(value)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "part"), PARTS)
def test_what_is_forgiven_is_what_the_schema_forgives(method, part):
    node = definitions()[definition_names()[method, part]]
    for value, paths in samples(method, part):
        for path in paths:
            for wrong in (None, 0.5):
                mutated = replaced(value, path, wrong)
                try:
                    accepted = ACCEPT[part](method, mutated)
                except RpcError:
                    accepted = GONE
                assert accepted == forgiven(node, mutated), mutated


def test_assert_fits_schema_can_fail():
    prompt = {"jsonrpc": "2.0", "id": 1, "method": "session/prompt"}
    answer = {"jsonrpc": "2.0", "id": 1, "result": {"stopReason": "end_turn"}}
    assert_fits_schema([answer], [prompt])
    with pytest.raises(AssertionError, match="PromptResponse"):
        assert_fits_schema([{**answer, "result": {"stopReason": "done"}}], [prompt])
    with pytest.raises(AssertionError, match="PromptRequest"):
        assert_fits_schema([prompt], [])
