"""Lines as JSON-RPC: what is a message, and whether a response answers anything."""

import re
from importlib import import_module

from acpsim._base.errors import INVALID_REQUEST, PARSE_ERROR, printable, shorten
from acpsim._judge.endings import Endings
from acpsim._judge.facts import Answer, Call, Check, Facts
from acpsim._judge.shapes import check_call, check_result
from acpsim._protocol.dialect import Dialect
from acpsim._protocol.events import Chunk, Handshake, Update
from acpsim._protocol.validation import quote
from acpsim._rpc.messages import InvalidLine, Json, RequestId, is_id, parse, salvage
from acpsim._rpc.peer import CANCEL_REQUEST
from acpsim._traffic.events import OTHER, Event, Side
from acpsim._traffic.exchanges import Exchange

_LIKE_A_MESSAGE = re.compile(rb'"(?:jsonrpc|method|result|error)"')


class _Requests:
    """One side's requests."""

    def __init__(self) -> None:
        self.answered: dict[RequestId, Answer] = {}
        self.bad_lines = 0  # each may be answered with a null id
        self.claimed: set[RequestId] = set()  # the ids that bad lines bore
        self.hidden = 0  # lines that may have been requests, with ids unknown


class Wire:
    """Turns the events of one process into calls and answers, and hands those to the checks."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._dialect: Dialect | None = None
        self._checks: list[Check] = []
        self._chunk_checks: list[Check] = []
        self._open = facts.connection.open
        self._calls: dict[Exchange, Call] = {}
        self._requests: dict[Side, _Requests] = {"agent": _Requests(), "client": _Requests()}

    def take(self, index: int, event: Event) -> None:
        if event.kind == "line":
            try:
                message = parse(event.data)
            except InvalidLine as error:
                self._take_bad_line(index, event, error)
            else:
                self._take_message(index, event, message, clean=True)
        elif event.kind == "cut":
            self._lose(event.side)  # if only its newline is missing, the peer may yet read it
        elif event.kind in ("eof", "exit"):
            self._facts.endings.append(event)

    def finish(self) -> None:
        for check in self._checks:
            check.finish()

    def _take_bad_line(self, index: int, event: Event, error: InvalidLine) -> None:
        side, line, value = event.side, event.data, error.value
        past_limit = error.code == INVALID_REQUEST and value is None and line.strip() != b"null"
        shown = printable(shorten(line[:400].decode(errors="backslashreplace")))
        self._facts.report_line(
            "unreadable-line" if past_limit else "not-json-rpc",
            index,
            side,
            f"the line `{shown}` was not read as a message ({printable(error.message)})",
        )
        self._requests[side].bad_lines += 1
        if value is None and not past_limit and (message := salvage(line)):
            self._take_message(index, event, message, clean=False)
        elif type(value) is dict and is_id(value.get("id")):
            self._requests[side].claimed.add(value.get("id"))
            if value.keys() & {"jsonrpc", "method", "result", "error"}:
                self._facts.gaps.add(side)
        elif past_limit or _LIKE_A_MESSAGE.search(line):
            self._lose(side, len(value) if type(value) is list else 1)

    def _lose(self, side: Side, messages: int = 1) -> None:
        self._facts.gaps.add(side)
        self._requests[side].hidden += messages

    def _take_message(self, index: int, event: Event, message: Json, *, clean: bool) -> None:
        exchange = self._facts.connection.take(event.side, message, index, clean=clean)
        if self._facts.connection.dialect is not self._dialect:
            self._change_checks()
        if exchange is None:
            self._take_stray(index, event, message)
        elif exchange.answer:
            self._take_answer(exchange, event)
        else:
            self._take_call(exchange, event, message)

    def _change_checks(self) -> None:
        """The answer to a handshake may choose another version than its request named."""
        facts = self._facts
        self._dialect = dialect = facts.connection.dialect
        checks = import_module(f"acpsim._judge.v{dialect.version}").CHECKS
        self._checks = [check(facts) for check in (*checks, Endings)]
        self._chunk_checks = [check for check in self._checks if check.hears_chunks]
        for call in facts.open_calls:
            if isinstance(call.meaning, Handshake):
                call.meaning = dialect.read_call(call.method, call.params)
                for check in self._checks:
                    check.on_call(call)

    def _take_call(self, exchange: Exchange, event: Event, message: Json) -> None:
        facts, side, meaning = self._facts, event.side, exchange.meaning
        call = Call(
            exchange.index, event.at, side, exchange.method, exchange.id, {}, meaning, exchange.turn
        )
        check_call(facts, call, message)
        if not exchange.clean:  # the peer need not have made it out
            call.owed = call.exact = False
        if exchange.is_request:
            self._calls[exchange] = call
            facts.open_calls[call] = None
            same_id = self._open[side, call.id]
            if (
                len(same_id) > 1
                and self._calls[same_id[-2]].owed
                and OTHER[side] not in facts.unheard
            ):
                rule = "request-id" if facts.connection.dialect.ids_must_differ else "id-in-use"
                facts.report(rule, call, f"id {quote(call.id)} is still open", "id")
        elif call.method == CANCEL_REQUEST and call.sound:
            for target in self._open.get((side, call.params["requestId"]), [])[:1]:
                self._calls[target].withdrawn = True
        checks = self._chunk_checks if call.sound and type(meaning) is Chunk else self._checks
        for check in checks:
            check.on_call(call)
        if call.sound and isinstance(meaning, Update):
            for check in checks:
                check.on_update(call, meaning.kind, call.params["update"])

    def _take_answer(self, exchange: Exchange, event: Event) -> None:
        assert exchange.answer
        facts, call, given = self._facts, self._calls.pop(exchange), exchange.answer
        if same_id := self._open.get((call.side, call.id)):  # nobody can tell which is answered
            facts.gaps.add(event.side)
            call.ambiguous = self._calls[same_id[0]].ambiguous = True
        answer = Answer(given.index, event.at, event.side, call, given.error, given.meaning)
        self._requests[call.side].answered[call.id] = answer
        facts.read_up_to[event.side] = max(facts.read_up_to[event.side], call.index)
        del facts.open_calls[call]
        if answer.error is None:
            check_result(facts, answer, given.result)
        for check in self._checks:
            check.on_answer(call, answer)

    def _take_stray(self, index: int, event: Event, message: Json) -> None:
        """Excuse or report a response that has no request."""
        side, asker, given = event.side, OTHER[event.side], message["id"]
        if self._is_excused(self._requests[asker], message):
            return
        if first := self._requests[asker].answered.get(given):
            problem = f"{first.call} with id {quote(given)} was answered at event {first.index}"
            self._facts.report_line("duplicate-response", index, side, problem, "id")
            return
        meant = _respelled(given)
        problem = f"a response has the id {quote(given)}, which no request of the {asker} has"
        hint = f"; there is one with {quote(meant)}" if (asker, meant) in self._open else ""
        if asker not in self._facts.unheard:
            self._facts.report_line("stray-response", index, side, problem + hint, "id")
        if hint:
            self._take_message(index, event, {**message, "id": meant}, clean=True)

    def _is_excused(self, requests: _Requests, message: Json) -> bool:
        """Whether a response may answer a line that was not a message."""
        given = message["id"]
        if given is None and "error" in message:
            # Those two may answer a blank line, which no transcript shows.
            if message["error"]["code"] in (PARSE_ERROR, INVALID_REQUEST):
                return True
            if requests.bad_lines:
                requests.bad_lines -= 1
                return True
        if given in requests.claimed:
            requests.claimed.remove(given)
            return True
        if requests.hidden:
            requests.hidden -= 1
            return True
        return False


def _respelled(request_id: RequestId) -> RequestId:
    """The id 7 for "7", and "7" for 7."""
    if isinstance(request_id, str) and re.fullmatch(r"-?[0-9]{1,20}", request_id):
        return int(request_id)
    return str(request_id)
