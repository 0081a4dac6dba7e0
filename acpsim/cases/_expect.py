"""A case's assertions, for tests in Python."""

import warnings
from typing import Any

from acpsim._base.errors import InputError, Mismatch, shorten, suggestion
from acpsim._base.names import snake_case
from acpsim._files.document import data_document
from acpsim._transcript.transcript import Transcript
from acpsim.cases._case import Behavior, Demands, Expected
from acpsim.cases._doubts import doubts
from acpsim.cases._load import checked_demands
from acpsim.cases._result import CaseResult
from acpsim.cases._rules import RULE_NAMES, Setting
from acpsim.cases._run import Run
from acpsim.cases._verdict import judge

_SECTIONS = {
    **dict.fromkeys(Behavior.__struct_fields__, "behavior"),
    **dict.fromkeys(Expected.__struct_fields__, "expected"),
    "expected_violations": "",
}


def expect(run: CaseResult | Transcript, /, **demands: Any) -> None:
    """Assert what a case file can, and raise Mismatch with all that does not hold.

    `demands` are the keys of `behavior` and of `expected`, and `expected_violations`, as in
    `expect(result, must_use_tools=["read"], text={"contains": "Done"})`. An unknown key or rule is
    an InputError here. For a transcript, `files` are what the agent wrote through the client.
    """
    __tracebackhide__ = True
    if not isinstance(run, CaseResult | Transcript):
        raise InputError(f"expect takes a CaseResult or a Transcript, not {shorten(repr(run))}")
    document: dict[str, Any] = {"behavior": {}, "expected": {}}
    for key, value in demands.items():
        section = _SECTIONS.get(snake_case(key))
        if section is None:
            raise InputError(f"expect: unknown key {key!r}{suggestion(key, _SECTIONS)}")
        (document[section] if section else document)[key] = value
    root = data_document(document, "expect")
    checked, unknown = checked_demands(root, root.read(Demands))
    if unknown:
        raise InputError(f"expect: unknown {unknown[0]}; choose from {', '.join(RULE_NAMES)}")
    if isinstance(run, CaseResult):
        seen, files, prompts = (
            Run(run.transcript, run._stand_in_calls),
            run.files,
            run.case._prompts,
        )
    else:
        seen, prompts = Run(run), ()
        files = {e.target: e.content for e in seen.effects if e.kind == "edit" and e.done}
    for doubt in doubts(seen, checked):
        warnings.warn(doubt, stacklevel=2)
    if failures := judge(seen, files, checked, Setting(checked.behavior, prompts)).failures:
        raise Mismatch("\n".join(failures))
