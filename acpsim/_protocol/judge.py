"""The judge: runs every check over the events of each process, in one pass."""

from collections.abc import Collection, Iterable

from acpsim._protocol.checks.connection import Connection
from acpsim._protocol.checks.endings import Endings
from acpsim._protocol.checks.handshake import Handshake
from acpsim._protocol.checks.paths import Paths
from acpsim._protocol.checks.questions import Questions
from acpsim._protocol.checks.sessions import Sessions
from acpsim._protocol.checks.settings import Settings
from acpsim._protocol.checks.subagents import Subagents
from acpsim._protocol.checks.terminals import Terminals
from acpsim._protocol.checks.turns import Turns
from acpsim._protocol.checks.wire import Wire
from acpsim._protocol.events import Event, Observer
from acpsim._protocol.rules import Violation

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
