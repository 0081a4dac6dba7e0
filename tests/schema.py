"""The official schema, from the npm package, as a judge of what acpsim sends."""

import json
from functools import cache

import pytest
from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from tests.node import SCHEMA

needs_schema = pytest.mark.skipif(
    not SCHEMA.exists(), reason="needs `npm install --prefix tests/interop`"
)


@cache
def definitions(version=1):
    return json.loads((SCHEMA.parents[1] / f"v{version}/schema.json").read_text(encoding="utf-8"))[
        "$defs"
    ]


@cache
def definition_names(version=1):
    """(method, "params" or "result") -> the name of its definition."""
    return {
        (body["x-method"], "result" if name.endswith("Response") else "params"): name
        for name, body in definitions(version).items()
        if "x-method" in body
    }


@cache
def validator(name, version=1):
    return Draft202012Validator({"$ref": f"#/$defs/{name}", "$defs": definitions(version)})


def assert_fits_schema(sent_messages, received_messages, version=1):
    """Hold each message that one side sent to the official definition for its method.

    `received_messages` tells which method a result answers: requests that share an id are
    answered in their order. Methods that begin with `_` are extensions, and take anything.
    """
    asked = {}
    for message in received_messages:
        if "method" in message and "id" in message:
            asked.setdefault(message["id"], []).append(message["method"])
    assert sent_messages, "nothing was sent"
    for message in sent_messages:
        assert message.get("jsonrpc") == "2.0", message
        if "method" in message:
            _assert_part_fits(message["method"], "params", message, version)
        elif "error" in message:
            if asked.get(message["id"]):
                asked[message["id"]].pop(0)
            _assert_fits("Error", message["error"], message, version)
        else:
            assert asked.get(message["id"]), f"no request for {message}"
            _assert_part_fits(asked[message["id"]].pop(0), "result", message, version)


def _assert_part_fits(method, part, message, version):
    if method.startswith("_"):
        return
    names = definition_names(version)
    assert (method, part) in names, f"the schema has no {part} for {method}: {message}"
    if part == "params":
        assert ("id" in message) == ((method, "result") in names), f"wrong use of id: {message}"
    _assert_fits(names[method, part], message.get(part, {}), message, version)


def _assert_fits(name, value, message, version):
    error = best_match(validator(name, version).iter_errors(value))
    assert error is None, f"{name} at {error.json_path}: {error.message[:300]}\nin {message}"
