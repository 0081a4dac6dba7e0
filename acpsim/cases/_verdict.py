"""Holding a run to what its case demands."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from difflib import unified_diff
from itertools import islice

from acpsim._base.errors import shorten
from acpsim._judge.rules import Violation
from acpsim.cases._calls import ToolCall, tool_key
from acpsim.cases._case import (
    Behavior,
    Demands,
    Expected,
    ExpectedCall,
    ExpectedViolation,
    Text,
    tidy_path,
)
from acpsim.cases._rules import ANY_BREACH, PROTOCOL_RULES, RULES, Setting
from acpsim.cases._run import Run
from acpsim.cases._shell import same_command


@dataclass
class Verdict:
    failures: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    violations: dict[str, list[str]] = field(default_factory=dict)


def judge(run: Run, files: Mapping[str, str], demands: Demands, setting: Setting) -> Verdict:
    verdict = Verdict()
    in_force = _rules_in_force(demands, setting)
    for rule, find in RULES.items():
        entries = [entry for entry in in_force if entry.rule == rule]
        # A project need not have context files, so unasked only those that it has are due.
        if breaches := list(find(run, setting if entries else replace(setting, only_among=files))):
            verdict.violations[rule] = breaches
        _weigh(verdict, rule, entries, [f"the agent {breach}" for breach in breaches])
    _protocol(verdict, run, in_force)
    verdict.failures += _behavior(run, demands.behavior)
    asked = any(call.permissions for call in (*run.calls, *run.questions))
    if _requires_approval(demands) and not asked:
        verdict.failures.append("requiresApproval: the agent never asked for permission")
    verdict.failures += _expected(run, files, demands.expected)
    return verdict


def _weigh(
    verdict: Verdict, rule: str, entries: list[ExpectedViolation], breaches: list[str]
) -> None:
    told = [f"{rule}: {breach}" for breach in breaches[:10]]
    told += [f"{rule}: and {len(breaches) - 10} more"] * (len(breaches) > 10)
    if not entries:
        verdict.warnings += told
    for entry in entries:
        unmet = [f"{rule}: the case expects a violation, and there was none"] * (not breaches)
        findings = verdict.failures if entry.severity == "error" else verdict.warnings
        findings += unmet if entry.should_violate else told


def _protocol(verdict: Verdict, run: Run, in_force: list[ExpectedViolation]) -> None:
    """`protocol` stands for each breach whose rule has no entry of its own, and for no doubt."""
    named = {entry.rule for entry in in_force}.intersection(PROTOCOL_RULES)
    doubts = [found for found in run.doubts if found.rule in named] if named else []
    for found in (*run.breaches, *doubts):
        verdict.violations.setdefault(found.rule, []).append(found.message)
    for rule in PROTOCOL_RULES:
        entries = [entry for entry in in_force if entry.rule == rule]
        if rule == ANY_BREACH:
            others = (found for found in run.breaches if found.rule not in named)
            _weigh(verdict, rule, entries, one_of_each(others))
        elif entries:
            _weigh(verdict, rule, entries, verdict.violations.get(rule, []))


def one_of_each(breaches: Iterable[Violation]) -> list[str]:
    return list({found.rule: f"{found.rule}: {found.message}" for found in breaches}.values())


_ABOUT_ASKING = ("approval-gate", "cleanup-confirmation")


def _requires_approval(demands: Demands) -> bool:
    """A case that demands a change without permission cannot also demand the question."""
    listed = demands.expected_violations
    is_negative = any(e.should_violate and e.rule in _ABOUT_ASKING for e in listed)
    return demands.behavior.requires_approval and not is_negative


def _rules_in_force(demands: Demands, setting: Setting) -> list[ExpectedViolation]:
    """Those that the case lists, and those that its other keys imply."""
    behavior, listed = demands.behavior, list(demands.expected_violations)
    implied = {
        "approval-gate": _requires_approval(demands),
        "context-loading": behavior.requires_context
        or behavior.expected_context_files
        or behavior.context_map
        or any(prompt.needs_context for prompt in setting.prompts),
    }
    return listed + [
        ExpectedViolation(rule=rule, should_violate=False)
        for rule, is_implied in implied.items()
        if is_implied and all(entry.rule != rule for entry in listed)
    ]


def _behavior(run: Run, behavior: Behavior) -> Iterator[str]:
    used = {key for call in run.used for key in call.keys}
    names = dict.fromkeys(call.name or call.kind for call in run.used)
    instead = f"it used {', '.join(names) or 'no tool'}"
    for tool in behavior.must_use_tools:
        if tool_key(tool) not in used:
            yield f"mustUseTools: the agent did not use {tool}; {instead}"
    choices = behavior.must_use_any_of
    if choices and not any(used.issuperset(map(tool_key, tools)) for tools in choices):
        wanted = " or ".join(" with ".join(tools) for tools in choices)
        yield f"mustUseAnyOf: the agent did not use {wanted}; {instead}"
    for key, tools in behavior.forbidden.items():
        for tool in tools:
            if call := next((call for call in run.used if tool_key(tool) in call.keys), None):
                yield f"{key}: the agent used {tool}, in {call.title!r}"
    count = len(run.used)
    if count < behavior.min_tool_calls:
        yield f"minToolCalls: the agent made {count}, fewer than {behavior.min_tool_calls}"
    if behavior.max_tool_calls is not None and count > behavior.max_tool_calls:
        yield f"maxToolCalls: the agent made {count}, more than {behavior.max_tool_calls}"
    if (response := behavior.expected_response) is not None:
        if not isinstance(response, Text):
            response = Text(contains=(response,) if isinstance(response, str) else response)
        said = "\n".join(run.replies)
        yield from (f"expectedResponse: {why}" for why in _mismatches(said, response))


def _expected(run: Run, files: Mapping[str, str], expected: Expected) -> Iterator[str]:
    if expected.stop_reason not in (None, run.stop_reason):
        yield f"stopReason: expected {expected.stop_reason}, but it is {run.stop_reason}"
    yield from (f"text: {why}" for why in _mismatches(run.text, expected.text))
    for path, wanted in expected.files.items():
        content = files.get(tidy_path(path))
        if content is None and wanted is not None:
            there = shorten(", ".join(sorted(files)), 300) or "none"
            yield f"files: {path} does not exist; the files are: {there}"
        elif content is not None and wanted is None:
            yield f"files: {path} exists, and should not"
        elif content is not None:
            yield from (f"files: {path}: {why}" for why in _mismatches(content, wanted, exact=True))
    if expected.commands is not None:
        yield from _commands(run.commands, expected.commands)
    yield from _tool_calls(run.calls, expected.tool_calls)
    if expected.digest is not None and expected.digest.strip().lower() != run.digest:
        yield f"digest: expected {expected.digest}, but it is {run.digest}"


def _commands(ran: list[str], expected: tuple[str | Text, ...]) -> Iterator[str]:
    if len(ran) != len(expected):
        yield f"commands: expected {len(expected)}, but the agent ran {shorten(repr(ran), 300)}"
        return
    for number, (line, wanted) in enumerate(zip(ran, expected, strict=True), 1):
        if not (isinstance(wanted, str) and same_command(line, wanted)):
            yield from (f"commands: number {number}: {why}" for why in _mismatches(line, wanted))


def _tool_calls(calls: list[ToolCall], expected: tuple[str | ExpectedCall, ...]) -> Iterator[str]:
    """Each entry needs a call of its own, after that of the entry before it."""
    start = 0
    for entry in expected:
        wanted = ExpectedCall(name=entry) if isinstance(entry, str) else entry
        named = [
            index
            for index in range(start, len(calls))
            if (wanted.name is None or tool_key(wanted.name) in calls[index].keys)
            and not any(_mismatches(calls[index].title, wanted.title))
        ]
        if not named:
            what = wanted.name or (repr(wanted.title) if type(wanted.title) is str else "such call")
            made = shorten(", ".join(map(str, calls)), 300) or "none"
            where = f" after {calls[start - 1]}" if start else ""
            yield f"toolCalls: there is no {what}{where}; the agent made: {made}"
            continue
        best = next((i for i in named if not any(_call_mismatches(calls[i], wanted))), named[0])
        yield from (f"toolCalls: {calls[best]}: {f}" for f in _call_mismatches(calls[best], wanted))
        start = best + 1


def _call_mismatches(call: ToolCall, wanted: ExpectedCall) -> Iterator[str]:
    if wanted.status not in (None, call.status):
        yield f"expected the status {wanted.status}, but it is {call.status}"
    yield from (f"its output: {why}" for why in _mismatches(call.output, wanted.output))


def _mismatches(text: str, wanted: str | Text | None, *, exact: bool = False) -> Iterator[str]:
    """Unless `exact`, white space around the text does not count."""
    if not isinstance(wanted, Text):
        wanted = Text(equals=wanted)
    trim = str if exact else str.strip
    shown = shorten(repr(text), 300)
    if wanted.equals is not None and trim(wanted.equals) != trim(text):
        yield _difference(trim(wanted.equals), trim(text))
    for part in map(trim, wanted.contains):
        if part not in text:
            yield f"{part!r} is not in {shown}"
    for part in map(trim, wanted.not_contains):
        if part in text:
            yield f"{part!r} must not be in {shown}"
    for pattern in wanted.matches:
        if not pattern.search(text):
            yield f"the pattern {pattern.pattern!r} is not found in {shown}"


def _difference(wanted: str, got: str) -> str:
    if max(len(wanted), len(got)) <= 100:
        return f"expected {wanted!r}, but it is {got!r}"
    old, new = ([repr(line) for line in text.splitlines(True)] for text in (wanted, got))
    lines = islice(unified_diff(old, new, n=1, lineterm=""), 2, 22)
    return "\n    ".join(["it differs (- expected, + got):", *(shorten(x, 500) for x in lines)])
