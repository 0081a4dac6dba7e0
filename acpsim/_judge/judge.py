"""The judge: runs every check over the events of each process, in one pass."""

from collections.abc import Collection, Sequence

from acpsim._judge.facts import Facts, Findings
from acpsim._judge.rules import Violation
from acpsim._judge.wire import Wire
from acpsim._protocol.events import Update
from acpsim._protocol.versions import VERSIONS, dialect_for
from acpsim._traffic.events import Event, Observer


def judge(
    events: Sequence[Event], observer: Observer, unseen: Collection[str] = ()
) -> list[Violation]:
    """Errors and warnings, in the order of their events.

    `unseen` holds "start" or "end" if a process may have begun or ended outside the events, and
    "client" or "agent" if any message of that side may be missing.
    """
    readings = [_judge_from(VERSIONS[0], events, observer, unseen)]
    if "start" in unseen and _errors(readings[0]):  # with no handshake, the version is a guess
        possible = (version for version in VERSIONS[1:] if _could_speak(version, events))
        readings += (_judge_from(version, events, observer, unseen) for version in possible)
    return min(readings, key=_errors)


def _could_speak(version: int, events: Sequence[Event]) -> bool:
    """Not if the first process uses a method or a kind of update that this version has dropped."""
    first, later = dialect_for(), dialect_for(version)
    dropped = {*first.methods, *first.update_kinds()} - {*later.methods, *later.update_kinds()}
    for event in events:
        call = event.message if event.process == events[0].process else None
        if call and "method" in call:
            meaning = first.read_call(call["method"], call.get("params"))
            if (meaning.kind if isinstance(meaning, Update) else call["method"]) in dropped:
                return False
    return True


def _errors(found: list[Violation]) -> int:
    return sum(each.severity == "error" for each in found)


def _judge_from(
    version: int, events: Sequence[Event], observer: Observer, unseen: Collection[str]
) -> list[Violation]:
    """The first process speaks `version`, until one of its messages tells otherwise."""
    findings = Findings()
    wires: dict[int, Wire] = {}
    facts: Facts | None = None
    for index, event in enumerate(events):
        if event.process not in wires:
            missing = {*unseen} - {"start"} if wires else unseen
            before, facts = facts, Facts(observer, findings, missing)
            if not before:
                facts.connection.dialect = dialect_for(version)
            elif facts.has_holes:  # its handshake may be missing
                facts.connection.dialect = before.connection.dialect
            wires[event.process] = Wire(facts)
        wires[event.process].take(index, event)
    for wire in wires.values():
        wire.finish()
    return sorted(findings.found, key=lambda violation: violation.event)
