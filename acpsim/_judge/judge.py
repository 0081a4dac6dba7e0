"""The judge: runs every check over the events of each process, in one pass."""

from collections.abc import Collection, Iterable

from acpsim._judge.connection import Connection
from acpsim._judge.rules import Violation
from acpsim._judge.v1.endings import Endings
from acpsim._judge.v1.handshake import Handshake
from acpsim._judge.v1.paths import Paths
from acpsim._judge.v1.questions import Questions
from acpsim._judge.v1.sessions import Sessions
from acpsim._judge.v1.settings import Settings
from acpsim._judge.v1.subagents import Subagents
from acpsim._judge.v1.terminals import Terminals
from acpsim._judge.v1.turns import Turns
from acpsim._judge.wire import Wire
from acpsim._traffic.events import Event, Observer

_CHECKS = (Handshake, Paths, Sessions, Subagents, Settings, Turns, Questions, Terminals, Endings)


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
            link = Connection(observer, found, midway=midway, may_be_cut="end" in unseen)
            wires[event.process] = Wire(link, [check(link) for check in _CHECKS])
        wires[event.process].take(index, event)
    for wire in wires.values():
        wire.finish()
    return sorted(found, key=lambda violation: violation.event)
