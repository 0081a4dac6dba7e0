"""The results of a check, as its reports hold them."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal

import msgspec

from acpsim._check_client.verdict import Verdict


class Result(msgspec.Struct):
    """The fields are those of the JSON report: see docs/check-client.md."""

    fault: str
    verdict: Verdict
    reason: str
    seconds: float
    summary: str | None = None
    advice: str | None = None
    reach: str | None = None
    flaky: bool = False
    baseline: Literal["expected", "new", "gone", None] = None
    last: list[str] = []
    stderr: list[str] = []
    transcript: str | None = None
    output: str | None = None
    repeat: str | None = None

    @property
    def is_problem(self) -> bool:
        return self.verdict in ("fail", "warn")

    @property
    def label(self) -> str:
        notes = ", ".join(filter(None, ["flaky" * self.flaky, self.baseline]))
        return f"{self.verdict} ({notes})" if notes else self.verdict


class Report(msgspec.Struct, kw_only=True):
    command: list[str]
    strict: bool
    versions: dict[str, Any] = {}
    results: list[Result] = []
    complete: bool = False

    def fails(self, result: Result) -> bool:
        """Whether it makes the check fail."""
        if result.baseline:
            return result.baseline != "expected"
        return result.verdict == "fail" or (self.strict and result.verdict == "warn")

    @property
    def tested_nothing(self) -> bool:
        return all(result.verdict == "skip" for result in self.results)

    @property
    def failed(self) -> bool:
        return not self.complete or self.tested_nothing or any(map(self.fails, self.results))

    def headline(self) -> str:
        return "incomplete" if not self.complete else "failed" if self.failed else "passed"

    def versions_line(self) -> str:
        return ", ".join(f"{name} {value}" for name, value in self.versions.items())

    def counts(self) -> str:
        counts = Counter(result.verdict for result in self.results)
        line = ", ".join(f"{counts[each]} {each}" for each in ("pass", "fail", "warn", "skip"))
        known = Counter(result.baseline for result in self.results if result.baseline)
        against = ", ".join(f"{number} {kind}" for kind, number in known.items())
        return f"{line}; against the baseline: {against}" if against else line

    def problems(self) -> list[list[Result]]:
        """Those with the same symptom together, and what fails the check first."""
        groups: dict[object, list[Result]] = {}
        found = [each for each in self.results if each.is_problem or each.baseline == "gone"]
        for result in sorted(found, key=lambda r: (not self.fails(r), r.verdict != "fail")):
            stderr = [] if "uncaught" in result.reason else result.stderr[-1:]
            symptom = re.sub(r"\d+", "", " ".join([result.label, result.reason, *stderr]))
            groups.setdefault(symptom, []).append(result)
        return list(groups.values())

    def unreached(self) -> dict[str, list[str]]:
        """The skipped faults, by why, and by what would reach them."""
        groups: dict[str, list[str]] = {}
        for result in self.results:
            if result.verdict == "skip":
                groups.setdefault(why_skipped(result), []).append(result.fault)
        return groups


def why_skipped(result: Result) -> str:
    return f"{result.reason} To reach it, {result.reach}." if result.reach else result.reason


def cures(group: Iterable[Result]) -> dict[str, list[str]]:
    """Each piece of advice once, with the faults that it is for."""
    found: dict[str, list[str]] = {}
    for result in group:
        if result.advice:
            found.setdefault(result.advice, []).append(result.fault)
    return found
