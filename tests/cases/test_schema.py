"""An editor that has the schema of case files takes what acpsim checks, and flags a slip."""

import json
from importlib.resources import files

import pytest
from jsonschema import Draft7Validator
from referencing import Registry, Resource
from ruamel.yaml import YAML

from acpsim import InputError
from acpsim.cases import _schema, load_case
from tests.cases.helpers import EXAMPLES, SAMPLE

CASE, SCRIPT = ((files("acpsim") / f"schemas/{n}.json").read_text() for n in ("case", "script"))
REGISTRY = Registry().with_resource("script.json", Resource.from_contents(json.loads(SCRIPT)))
VALIDATOR = Draft7Validator(json.loads(CASE), registry=REGISTRY)


def fits(text):
    return VALIDATOR.is_valid(YAML(typ="safe", pure=True).load(text))


def test_the_shipped_schema_is_the_generated_one():
    """Write it again with `python -m acpsim.cases._schema`."""
    assert _schema.text() == CASE
    Draft7Validator.check_schema(VALIDATOR.schema)


def test_it_takes_the_samples_and_the_examples():
    paths = [*SAMPLE.parent.glob("case-*"), *EXAMPLES.parent.glob("*/*.acp.yaml")]
    assert len(paths) > 18
    assert [path.name for path in paths if not fits(path.read_text("utf-8"))] == []
    assert [path.name for path in paths if load_case(path).unenforced] == []


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("behavior: {must_use_tools: read}", "behavior: {mustUseTool: read}"),
        ("timeout: 1", "timeout: 0"),
        ("files: {a: 1, b: }", "files: {a: {b: c}}"),
        ("expected: {text: {contains: a}}", "expected: {text: {contain: a}}"),
        ("approvalStrategy: auto-deny", "approvalStrategy: deny"),
        (
            "expectedViolations: [{rule: confirm-cleanup, shouldViolate: no}]",
            "expectedViolations: [{rule: aproval-gate, shouldViolate: no}]",
        ),
        ("fakeAgent: {script: {a: {say: b}}}", "fakeAgent: {script: {a: {sya: b}}}"),
        ("fakeModel: {a: {run: b}}", "fakeModel: {a: {rnu: b}}"),
        ("services: {A: {http: {GET /a: b}}}", "services: {A: {http: {GET /a: {bdy: b}}}}"),
    ],
)
def test_it_agrees_with_the_reader(tmp_path, right, wrong):
    assert (fits(right), fits(wrong)) == (True, False)
    (path := tmp_path / "a.yaml").write_text(f"prompt: a\n{right}")
    assert load_case(path).unenforced == ()
    path.write_text(f"prompt: a\n{wrong}")
    with pytest.raises(InputError):
        load_case(path)
