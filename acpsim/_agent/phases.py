"""The messages that make up a tool call, as data."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from acpsim._base.errors import InputError

PhaseName = Literal["pending", "in_progress", "ask", "read", "do", "end"]
ToolField = Literal[
    "title", "kind", "name", "content", "locations", "rawInput", "rawOutput", "_meta"
]


class Phase(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One message of a tool call, or the place of its `do`.

    `fields` names which of the call's own fields it carries, and `defaults` stands in for the rest.
    """

    send: Literal["update", "ask", "read", "do", "end"] = "update"
    status: str | None = None
    fields: Literal["all"] | list[ToolField] | None = None
    defaults: dict[str, Any] = {}
    when: Literal["asked", "unasked", "always"] | None = None
    stopped: dict[str, Any] | bool = True
    withdraws: bool = False

    def is_due(self, asks: bool) -> bool:
        when = self.when or ("asked" if self.send == "ask" else "always")
        return when == "always" or asks == (when == "asked")


def spelt_out(given: Sequence[PhaseName | Phase]) -> list[Phase]:
    """Every call has an `end` as its last phase, and a `do` before that."""
    phases = [_NAMED[each] if isinstance(each, str) else each for each in given or _USUAL]
    if phases[-1].send != "end":
        phases.append(_NAMED["end"])
    if all(phase.send != "do" for phase in phases):
        phases.insert(-1, _NAMED["do"])
    return phases


def check_phases(given: Sequence[PhaseName | Phase]) -> None:
    phases = spelt_out(given)
    sends = [phase.send for phase in phases]
    if sends.count("do") > 1 or sends.count("end") > 1:
        raise InputError("tool_phases: `do` comes once at most, and `end` only last")
    for asks in (True, False):
        due = [phase.send for phase in phases if phase.is_due(asks) and phase.send != "read"]
        if "do" not in due or "end" not in due:
            raise InputError("tool_phases: `do` and `end` take no `when`")
        if due[0] != "update":
            raise InputError("tool_phases: each call begins with an update, such as `pending`")


_USUAL: list[PhaseName] = ["pending", "ask", "in_progress"]
_NAMED = {
    "pending": Phase(status="pending"),
    "in_progress": Phase(status="in_progress"),
    "ask": Phase("ask"),
    "read": Phase("read"),
    "do": Phase("do"),
    "end": Phase("end"),
}
