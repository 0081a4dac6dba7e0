"""Lines as JSON-RPC: what is a message, and which request a response answers."""

import re
from collections import deque
from collections.abc import Sequence

from acpsim._base.errors import INVALID_REQUEST, PARSE_ERROR, printable, shorten
from acpsim._judge.connection import Answer, Call, Check, Connection
from acpsim._judge.v1.shapes import check_call, check_result
from acpsim._protocol.validation import quote
from acpsim._rpc.messages import Json, NoMessage, RequestId, is_id, parse, salvage
from acpsim._traffic.events import OTHER, Event, Side

_LIKE_A_MESSAGE = re.compile(rb'"(?:jsonrpc|method|result|error)"')


class _Requests:
    """One side's requests."""

    def __init__(self) -> None:
        self.open: dict[RequestId, deque[Call]] = {}
        self.answered: dict[RequestId, Answer] = {}
        self.bad_lines = 0  # each may be answered with a null id
        self.claimed: set[RequestId] = set()  # the ids that bad lines bore
        self.hidden = 0  # lines that may have been requests, with ids unknown


class Wire:
    """Turns the events of one process into calls and answers, and hands those to the checks."""

    def __init__(self, link: Connection, checks: Sequence[Check]) -> None:
        self._link = link
        self._checks = checks
        self._requests: dict[Side, _Requests] = {"agent": _Requests(), "client": _Requests()}

    def take(self, index: int, event: Event) -> None:
        if event.kind == "line":
            try:
                message = parse(event.data)
            except NoMessage as error:
                self._take_bad_line(index, event, error)
            else:
                self._take_message(index, event, message, clean=True)
        elif event.kind == "cut":
            self._lose(event.side)  # if only its newline is missing, the peer may yet read it
        elif event.kind in ("eof", "exit"):
            self._link.endings.append(event)

    def finish(self) -> None:
        for check in self._checks:
            check.finish()

    def _take_bad_line(self, index: int, event: Event, error: NoMessage) -> None:
        side, line, value = event.side, event.data, error.value
        past_limit = error.code == INVALID_REQUEST and value is None and line.strip() != b"null"
        shown = printable(shorten(line[:400].decode(errors="backslashreplace")))
        self._link.report_line(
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
                self._link.gaps.add(side)
        elif past_limit or _LIKE_A_MESSAGE.search(line):
            self._lose(side, len(value) if type(value) is list else 1)

    def _lose(self, side: Side, messages: int = 1) -> None:
        self._link.gaps.add(side)
        self._requests[side].hidden += messages

    def _take_message(self, index: int, event: Event, message: Json, *, clean: bool) -> None:
        if "method" in message:
            self._take_call(index, event, message, clean)
        elif call := self._pair(index, event.side, message):
            answer = Answer(index, event.at, event.side, call, message.get("error"))
            self._requests[call.side].answered[call.id] = answer
            self._link.read_up_to[event.side] = max(self._link.read_up_to[event.side], call.index)
            del self._link.open_calls[call]
            if answer.error is None:
                check_result(self._link, answer, message["result"])
            for check in self._checks:
                check.on_answer(call, answer)

    def _take_call(self, index: int, event: Event, message: Json, clean: bool) -> None:
        link, requests = self._link, self._requests[event.side]
        call = Call(index, event.at, event.side, message["method"], message.get("id"), {})
        check_call(link, call, message)
        if not clean:  # the peer need not have made it out
            call.owed = call.spotless = False
        if "id" in message:
            link.open_calls[call] = None
            same_id = requests.open.setdefault(call.id, deque())
            if same_id and same_id[-1].owed:
                link.report("id-in-use", call, f"id {quote(call.id)} is still open", "id")
            same_id.append(call)
        elif call.method == "$/cancel_request" and call.sound:
            target = call.params["requestId"]
            if target in requests.open:
                requests.open[target][0].withdrawn = True
        for check in self._checks:
            check.on_call(call)
        if call.sound and call.method == "session/update":
            update = call.params["update"]
            for check in self._checks:
                check.on_update(call, update["sessionUpdate"], update)

    def _pair(self, index: int, side: Side, message: Json) -> Call | None:
        """The request that a response answers. If it has none, that is excused or reported."""
        requests, given = self._requests[OTHER[side]], message["id"]
        if given in requests.open:
            return self._close(requests, given)
        if self._is_excused(requests, message):
            return None
        if first := requests.answered.get(given):
            problem = f"{first.call} with id {quote(given)} was answered at event {first.index}"
            self._link.report_line("duplicate-response", index, side, problem, "id")
            return None
        meant = _respelled(given)
        problem = f"a response has the id {quote(given)}, which no request of the {OTHER[side]} has"
        hint = f"; there is one with {quote(meant)}" if meant in requests.open else ""
        if not self._link.midway:
            self._link.report_line("stray-response", index, side, problem + hint, "id")
        return self._close(requests, meant) if hint else None

    def _close(self, requests: _Requests, request_id: RequestId) -> Call:
        same_id = requests.open[request_id]
        call = same_id.popleft()
        if not same_id:
            del requests.open[request_id]
        else:  # nobody can tell which of them is being answered
            self._link.gaps.add(OTHER[call.side])
            call.ambiguous = same_id[0].ambiguous = True
        return call

    def _is_excused(self, requests: _Requests, message: Json) -> bool:
        """Whether a response may answer a line that was no message."""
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
