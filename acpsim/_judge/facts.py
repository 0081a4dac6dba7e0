"""What the checks share: calls, their answers, and what is known of one connection.

Each side's own lines are in their true order. Across sides, a line that comes later in the
transcript had surely not been read by the writer of an earlier one; that an earlier line had been
read is known only by `Facts.has_read`.
"""

from collections.abc import Collection
from typing import Any

import msgspec

from acpsim._base.errors import printable, shorten
from acpsim._judge.rules import RULES, SPEC, Violation
from acpsim._protocol.events import Meaning
from acpsim._rpc.messages import Json, RequestId
from acpsim._traffic.events import OTHER, Event, Observer, Side
from acpsim._traffic.exchanges import Connection, Turn

# Seconds after which a line is unlikely to be still on its way.
PATIENCE = 1.0


class Call(msgspec.Struct, eq=False, gc=False):
    """A request or a notification.

    It is `sound` if it is a call of the protocol that a forgiving receiver takes. Only then are
    `params` known to fit the schema; they are always a dict.
    """

    index: int
    at: float
    side: Side
    method: str
    id: RequestId
    params: Json
    meaning: Meaning | None
    turn: Turn | None
    session: str | None = None
    sound: bool = False
    exact: bool = False  # nothing in it had to be forgiven
    owed: bool = False  # its receiver must answer
    ambiguous: bool = False  # another open request has its id
    withdrawn: bool = False  # by `$/cancel_request`
    cancel: "Call | None" = None  # what cancelled its turn
    overdue: bool = False  # its receiver has moved on without answering

    def __str__(self) -> str:
        return printable(shorten(self.method))


class Answer(msgspec.Struct, gc=False):
    """A response. `result` is None unless it fits the schema, once fixed."""

    index: int
    at: float
    side: Side
    call: Call
    error: Json | None
    meaning: Meaning | None
    result: Json | None = None
    exact: bool = False


class Findings(msgspec.Struct):
    """What spans the processes of a transcript."""

    found: list[Violation] = []
    said: set[object] = set()
    conversations: set[str | None] = set()  # the sessions that have had a turn


class Facts:
    """The facts about one process that more than one check needs."""

    def __init__(self, observer: Observer, findings: Findings, unseen: Collection[str]) -> None:
        self.connection = Connection()
        self.observer = observer
        self.findings = findings
        self.may_be_cut = "end" in unseen
        # Whether messages may be missing between those that are there, and not only before them.
        self.has_holes = any(side in unseen for side in OTHER)
        # The sides that the observer did not hear in full.
        self.unheard: set[Side] = {side for side in OTHER.values() if {side, "start"} & {*unseen}}
        # The sides of which a message may be missing, so that an absence proves nothing.
        self.gaps: set[Side] = set(self.unheard)
        self.foreign = False  # both sides agreed on a version that is not judged
        self.hasty = False  # the client skipped the handshake
        self.capabilities: dict[Side, Json] = {}
        self.open_calls: dict[Call, None] = {}
        self.open_sessions: set[str | None] = set()
        self.loading = 0  # how many loads are open, so that updates may be history
        self.read_up_to: dict[Side, int] = {"agent": -1, "client": -1}
        self.endings: list[Event] = []

    def has_read(self, side: Side, call: Call) -> bool:
        """Whether `side` has surely read `call`: it says so itself, or answered a later one."""
        return side == self.observer or self.read_up_to[side] >= call.index

    def report(
        self,
        rule: str,
        what: Call | Answer,
        message: str,
        field: str | None = None,
        *,
        side: Side | None = None,
    ) -> None:
        """Report a message of the transcript. Its writer is at fault, unless `side` is given."""
        call = what if isinstance(what, Call) else what.call
        subject = str(call) if what is call else f"the answer to {call}"
        method = self.connection.dialect.methods.get(call.method)
        page = method.page if method else "extensibility"
        self.report_line(rule, what.index, side or what.side, f"{subject}: {message}", field, page)

    def report_line(
        self,
        rule: str,
        index: int,
        side: Side,
        message: str,
        field: str | None = None,
        page: str = "overview",
    ) -> None:
        dialect, page = self.connection.dialect, RULES[rule].page or page
        spec = f"{SPEC}v{dialect.version}/{dialect.renamed_pages.get(page, page)}"
        found = Violation(rule, side, message, RULES[rule].severity, spec, index, field)
        self.findings.found.append(found)

    def report_missed_cancel(self, end: Call | Answer, cancel: Call, how: str, field: str) -> None:
        """Work ended in another way than as cancelled. The two may have crossed."""
        problem = f"after {cancel} at event {cancel.index}, it must be cancelled, not {how}"
        if self.has_read("agent", cancel):
            self.report("cancel-stop-reason", end, printable(problem), field)
        elif (waited := end.at - cancel.at) >= PATIENCE:
            problem += f", unless the two crossed, {waited:.1f} s apart"
            self.report("cancel-overlooked", end, printable(problem), field)

    def first_time(self, *key: object) -> bool:
        """For what is worth saying only once in a transcript."""
        first = key not in self.findings.said
        self.findings.said.add(key)
        return first


class Check:
    """Hears of each call and each answer on one connection, sound or not."""

    # Sound chunks of messages are most of a transcript, and most checks have no use for them.
    hears_chunks = True

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.report = facts.report

    def on_call(self, call: Call) -> None:
        pass

    def on_update(self, call: Call, kind: str, update: Json) -> None:
        """Follows `on_call` for a sound `session/update`."""

    def on_answer(self, call: Call, answer: Answer) -> None:
        pass

    def finish(self) -> None:
        pass


def items(owner: Json, key: str) -> list[Any]:
    """An array that may be absent or null."""
    return owner.get(key) or []
