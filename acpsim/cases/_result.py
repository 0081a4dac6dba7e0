"""How a case went."""

from dataclasses import dataclass, field, replace
from typing import Any

from acpsim._base.names import fold
from acpsim._transcript.transcript import Transcript
from acpsim.cases._calls import StandInCall
from acpsim.cases._case import Case
from acpsim.services import Call

_REPLY = ("reply", "output", "response", "answer", "message", "content", "contains")
_MEANT = {
    **{at + key: "expected.text" for at in ("", "expected.", "behavior.") for key in _REPLY},
    **dict.fromkeys(("assert", "asserts", "assertions", "check", "checks"), "expected"),
    **dict.fromkeys(("permission", "permissions", "approval", "approve"), "approvalStrategy"),
    **dict.fromkeys(("fakemodels", "fakellm", "mockmodel"), "fakeModel"),
    **{key + "s": key for key in ("mode", "config")},
    "service": "services",
    "behavior.shouldcontaininanymessage": "behavior.expectedResponse",
}


@dataclass(frozen=True, kw_only=True)
class CaseResult:
    """How a case went. The agent's crash or hang is a failure here, and no exception.

    `failures` says what made it fail, `warnings` what else is worth a look, and `violations` maps
    each rule that was broken to the breaches, whether the case allows them or not. `text` and
    `stop_reason` are the last turn's. `files` has the final text of each file by its relative
    path. A tool call has `name`, `kind`, `title`, `status` and `output`. `service_calls` has the
    requests to each service, by the variable that held its address.
    """

    case: Case
    failures: list[str]
    warnings: list[str]
    violations: dict[str, list[str]]
    seconds: float = field(repr=False)
    text: str = field(repr=False)
    stop_reason: str | None = field(repr=False)
    tool_calls: list[dict[str, Any]] = field(repr=False)
    commands: list[str] = field(repr=False)
    files: dict[str, str] = field(repr=False)
    digest: str = field(repr=False)
    transcript: Transcript = field(repr=False)
    service_calls: dict[str, list[Call]] = field(default_factory=dict, repr=False)
    _stand_in_calls: list[StandInCall] = field(default_factory=list, repr=False)

    @property
    def name(self) -> str:
        """The case's name, or its id if it has none."""
        return self.case.name

    @property
    def passed(self) -> bool:
        """Whether nothing failed. Warnings and unenforced keys do not fail a case."""
        return not self.failures

    @property
    def error(self) -> str | None:
        """The failures, one to a line; None if it passed."""
        return "\n".join(self.failures) or None

    @property
    def unenforced(self) -> tuple[str, ...]:
        """The keys and rules of the case that were not checked."""
        return self.case.unenforced


def remarks(result: CaseResult) -> list[str]:
    """What a report has to say of a case even if it passed."""
    return [f"warning: {warning}" for warning in result.warnings] + unchecked(result.case)


def strictly(result: CaseResult, flag: str) -> CaseResult:
    why = f"{flag} allows no warning, and nothing that is not enforced"
    return replace(result, failures=[*result.failures, why]) if remarks(result) else result


def unchecked(case: Case) -> list[str]:
    """The line that names what is not enforced, if anything is not."""
    names = (
        f"{key} (did you mean {_MEANT[fold(key)]}?)" if fold(key) in _MEANT else key
        for key in case.unenforced
    )
    return [f"not enforced: {', '.join(names)}"] if case.unenforced else []
