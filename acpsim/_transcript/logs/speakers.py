"""Works out which process each message belongs to, and who sent it where no mark tells."""

from collections.abc import Iterable

from acpsim._protocol.dialect import fits
from acpsim._protocol.events import Handshake, OpenSession, field, session_of
from acpsim._rpc.messages import Json, RequestId, is_id
from acpsim._traffic.events import OTHER, Side
from acpsim._traffic.exchanges import Connection, Exchange
from acpsim._transcript.logs.evidence import may_answer, method_named, opens_connection, sender

_AT_ONCE = 16  # processes that may still be alive when a further one begins


def only_side(messages: Iterable[Json]) -> Side | None:
    """The side that wrote all of a one-sided log."""
    sides: set[Side] = set()
    last: Json = {}
    for message in messages:
        side = sender(message)
        answers_last = "method" in last and "method" not in message
        if answers_last and last.get("id", ()) == message["id"] and not side:
            return None
        sides.update([side] if side else [])
        if len(sides) == 2:
            return None
        last = message
    return sides.pop() if sides else None


class Speakers:
    """Each further handshake begins a process. If they may `overlap`, as in an editor's log, a
    message goes to the one that has its session or awaits its id."""

    def __init__(self, *, overlap: bool, midway: bool) -> None:
        self._processes = [_Process(1, midway=midway)]
        self._overlap = overlap
        self.guesses = 0
        self.unwelcomed: set[int] = set()  # processes that went on with an unanswered handshake

    def cross_seam(self, excerpt: Iterable[tuple[Json, Side | None]]) -> None:
        """An excerpt goes on with the latest process, unless it cannot be of the same run."""
        latest = self._processes[-1]
        if latest.is_at_odds_with(excerpt):
            latest = _Process(latest.process + 1, midway=True)
        self._processes = [latest]

    def hear(self, message: Json, side: Side | None, index: int) -> tuple[int, Side]:
        latest = self._processes[-1]
        if opens_connection(message) and side != "agent":
            if latest.greeted or latest.midway:
                kept = self._processes[1 - _AT_ONCE :] if self._overlap else []
                self._processes = [*kept, latest := _Process(latest.process + 1)]
            latest.greeted = True
        elif len(self._processes) > 1:
            latest = max(reversed(self._processes), key=lambda p: p.claim(message, side))
        if side is None:
            side = latest.caller(message) if "method" in message else latest.answerer(message)
        if side is None:
            side = latest.guess(message)
            self.guesses += 1
        exchange = latest.hear(side, message, index)
        if exchange and exchange.answer and side == "agent":
            if isinstance(exchange.meaning, Handshake):
                latest.welcomed = True
                self.unwelcomed.discard(latest.process)
            elif "result" in message and latest.greeted and not latest.welcomed:
                self.unwelcomed.add(latest.process)
        return latest.process, side


class _Process(Connection):
    def __init__(self, process: int, *, midway: bool = False) -> None:
        super().__init__(process)
        self.greeted = False
        self.welcomed = False  # its handshake was answered
        self.midway = midway  # its handshake is not in the log
        self._used: set[tuple[Side, RequestId]] = set()
        self._answered_by: dict[RequestId, Side] = {}
        self._last_id: dict[Side, RequestId] = {}
        self._sessions: set[str | None] = set()

    def hear(self, side: Side, message: Json, index: int) -> Exchange | None:
        exchange = self.take(side, message, index)
        if exchange and exchange.turn:
            exchange.turn.updates.clear()  # they are not needed, and may be millions
        if "method" not in message:
            self._answered_by[message["id"]] = side
        elif "id" in message:
            self._last_id[side] = message["id"]
            self._used.add((side, message["id"]))
        if exchange and exchange.answer and isinstance(exchange.answer.meaning, OpenSession):
            self._sessions.add(exchange.answer.meaning.session)
        elif self.midway and (session := session_of(message.get("params"))):
            self._sessions.add(session)
        return exchange

    def claim(self, message: Json, side: Side | None) -> tuple[bool, ...]:
        """How likely the message is this process's."""
        if "method" not in message:
            return (any(asked.side != side for asked in self._asked(message["id"])),)
        side = side or sender(message)
        last, id = self._last_id.get(side) if side else None, message.get("id")
        used = type(last) is int and type(id) is int and id <= last
        has_it = session_of(message.get("params")) in self._sessions
        return not used, has_it and not self._opens_session(message)

    def is_at_odds_with(self, excerpt: Iterable[tuple[Json, Side | None]]) -> bool:
        """Whether it repeats an id, answers what was not asked, or is about other sessions."""
        requests: set[tuple[Side | None, RequestId]] = set()
        used: set[str | None] = set()
        opened = set(self._sessions)
        for message, marked in excerpt:
            side = marked or sender(message)
            if opens_connection(message):
                break
            if "method" in message:
                sessions = opened if self._opens_session(message) else used
                sessions.add(session_of(message.get("params")))
                requests.update([(side, message["id"])] if "id" in message else [])
                continue
            opened.add(session_of(message.get("result")))
            askers = (None, OTHER[side]) if side else (None, *OTHER.values())
            is_its_own = any((asker, message["id"]) in requests for asker in askers)
            if not is_its_own and self._cannot_take(message, side):
                return True
        used.discard(None)
        return bool(requests & self._used or (used and used.isdisjoint(opened)))

    def caller(self, message: Json) -> Side | None:
        if side := sender(message):
            return side
        cancelled = field(dict, message, "params").get("requestId")
        if (
            method_named(message["method"])
            and is_id(cancelled)
            and (asked := self._asked(cancelled))
        ):
            return asked[0].side
        if "id" in message and (asked := self._asked(message["id"])):
            return OTHER[asked[-1].side]  # a side does not use an id twice at once
        return None

    def answerer(self, message: Json) -> Side:
        """Where both sides use the id, the result's shape tells; failing that, the latest asker."""
        told, asked = sender(message), self._asked(message["id"])
        if not asked:
            return told or self._answered_by.get(message["id"], "agent")
        if told and all(method_named(one.method) or one.side != told for one in asked):
            return told
        best = max(asked, key=lambda one: (OTHER[one.side] == told, self._fits(one, message)))
        return OTHER[best.side]

    def guess(self, message: Json) -> Side:
        """The sender of an extension's call."""
        if "id" not in message:
            return "agent"
        if self.greeted and not self._answered_by:
            return "agent"  # the client may not call before the handshake's result
        counting = [
            s for s, id in self._last_id.items() if type(id) is int and message["id"] == id + 1
        ]
        if len(counting) == 1:
            return counting[0]
        return "agent" if self.turns else "client"

    def _cannot_take(self, answer: Json, side: Side | None) -> bool:
        """An id that is new here is no sign, as its request may have been left out."""
        if asked := [one for one in self._asked(answer["id"]) if one.side != side]:
            return not any(may_answer(answer, one.method) for one in asked)
        return answer["id"] in self._answered_by

    def _opens_session(self, call: Json) -> bool:
        return isinstance(self.dialect.read_call(call["method"], call.get("params")), OpenSession)

    def _asked(self, id: RequestId) -> list[Exchange]:
        """Each side's open request with this id, the latest first."""
        found = (self.open[side, id][-1] for side in OTHER.values() if (side, id) in self.open)
        return sorted(found, key=lambda exchange: -exchange.index)

    def _fits(self, asked: Exchange, answer: Json) -> int:
        method = self.dialect.methods.get(asked.method)
        if "error" in answer or not method or not method.result:
            return 0
        return 1 if fits(answer["result"] or {}, self.dialect.shape(method.result)) else -1
