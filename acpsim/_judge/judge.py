"""The judge: runs every check over the events of each process, in one pass."""

from collections.abc import Collection, Iterable

from acpsim._judge.endings import Endings
from acpsim._judge.facts import Facts
from acpsim._judge.rules import Violation
from acpsim._judge.v1 import CHECKS
from acpsim._judge.wire import Wire
from acpsim._traffic.events import Event, Observer


def judge(
    events: Iterable[Event], observer: Observer, unseen: Collection[str] = ()
) -> list[Violation]:
    """Errors and warnings, in the order of their events.

    `unseen` holds "start" or "end" if a process may have begun or ended outside the events.
    """
    found: list[Violation] = []
    wires: dict[int, Wire] = {}
    for index, event in enumerate(events):
        if event.process not in wires:
            midway = "start" in unseen and not wires
            facts = Facts(observer, found, midway=midway, may_be_cut="end" in unseen)
            wires[event.process] = Wire(facts, [check(facts) for check in (*CHECKS, Endings)])
        wires[event.process].take(index, event)
    for wire in wires.values():
        wire.finish()
    return sorted(found, key=lambda violation: violation.event)
