"""What the checks share: calls, their answers, and what is known of one connection.

Each side's own lines are in their true order. Across sides, a line that comes later in the
transcript had surely not been read by the writer of an earlier one; that an earlier line had been
read is known only by `Facts.has_read`.
"""

from typing import Any

import msgspec

from acpsim._base.errors import printable, shorten
from acpsim._judge.rules import RULES, SPEC, Violation
from acpsim._protocol.events import Meaning
from acpsim._rpc.messages import Json, RequestId
from acpsim._traffic.events import Event, Observer, Side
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


class Facts:
    """The facts about one process that more than one check needs."""

    def __init__(
        self, observer: Observer, found: list[Violation], *, midway: bool, may_be_cut: bool
    ) -> None:
        self.connection = Connection()
        self.observer = observer
        self.midway = midway
        self.may_be_cut = may_be_cut
        self._found = found
        self._said: set[object] = set()
        # The sides of which a message may be missing, so that an absence proves nothing.
        self.gaps: set[Side] = {"agent", "client"} if midway else set()
        self.foreign = False  # both sides agreed on a version other than 1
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
        spec = SPEC + (RULES[rule].page or page)
        self._found.append(Violation(rule, side, message, RULES[rule].severity, spec, index, field))

    def first_time(self, *key: object) -> bool:
        """For what is worth saying only once."""
        first = key not in self._said
        self._said.add(key)
        return first


class Check:
    """Hears of each call and each answer on one connection, sound or not."""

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
