"""The judge: runs every check over the events of each process, in one pass."""

from collections.abc import Collection, Iterable

from acpsim._judge.facts import Facts, Findings
from acpsim._judge.rules import Violation
from acpsim._judge.wire import Wire
from acpsim._traffic.events import Event, Observer


def judge(
    events: Iterable[Event], observer: Observer, unseen: Collection[str] = ()
) -> list[Violation]:
    """Errors and warnings, in the order of their events.

    `unseen` holds "start" or "end" if a process may have begun or ended outside the events, and
    "client" or "agent" if any message of that side may be missing.
    """
    findings = Findings()
    wires: dict[int, Wire] = {}
    facts: Facts | None = None
    for index, event in enumerate(events):
        if event.process not in wires:
            missing = {*unseen} - {"start"} if wires else unseen
            before, facts = facts, Facts(observer, findings, missing)
            if before and facts.has_holes:  # its handshake may be missing
                facts.connection.dialect = before.connection.dialect
            wires[event.process] = Wire(facts)
        wires[event.process].take(index, event)
    for wire in wires.values():
        wire.finish()
    return sorted(findings.found, key=lambda violation: violation.event)
