"""Released names, signatures and flags must keep working. docs/reference.md pins them."""

import ast
import inspect
from pathlib import Path

import acpsim
from acpsim._agent.options import BEHAVIOURS, Options
from tests.surface import reference

DOCS = Path(__file__).parents[1] / "docs"


def test_the_reference_is_what_the_code_has():
    """After an addition, write the page again. A line that goes or changes may be a break."""
    assert reference().splitlines() == (DOCS / "reference.md").read_text().splitlines()


def test_everything_public_has_a_docstring():
    assert [line for line in reference().splitlines() if line.endswith("|  |")] == []


def test_every_option_of_the_agent_is_documented():
    page = (DOCS / "agent.md").read_text()
    assert [
        name for name in Options.__struct_fields__ + BEHAVIOURS if f"`{name}`" not in page
    ] == []


def test_type_checkers_see_the_names_that_load_on_first_use():
    imports = [
        n for n in ast.walk(ast.parse(inspect.getsource(acpsim))) if isinstance(n, ast.ImportFrom)
    ]
    seen = {
        alias.name for node in imports if node.module.startswith("acpsim") for alias in node.names
    }
    assert seen == set(acpsim.__all__)
