"""The client's own calls, the turns that they begin, and what cancelling one brings with it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import anyio

from acpsim._base.errors import AcpsimError, InputError, RpcError
from acpsim._client.responder import withdraw
from acpsim._client.transport import Transport
from acpsim._client.version import Version
from acpsim._protocol.events import (
    Cancel,
    CloseSession,
    Handshake,
    Meaning,
    Prompt,
    WorkState,
    session_of,
)
from acpsim._rpc.messages import Json, error_from_json, error_to_json
from acpsim._rpc.peer import Call
from acpsim._traffic import exchanges
from acpsim._traffic.exchanges import Answer, Turn


class Connection:
    def __init__(self, transport: Transport, version: Version) -> None:
        self.transport = transport
        self.version = version
        self.traffic = exchanges.Connection()
        self.parents: dict[str, str] = {}  # of the subagents' sessions
        self._offered: Json = {}
        self._cancelled: dict[Turn, bool] = {}  # whether it is overdue
        self._has_background: dict[str | None, bool] = {}
        transport.on_loss = self._fail_turns

    def check(self, method: str, params: Json) -> None:
        """Refuse to break a rule."""
        advice = f"to send it all the same, use client.request({method!r}, …)"
        try:
            accepted = self.traffic.dialect.accept_params(method, params)
        except RpcError as error:
            raise InputError(f"{method}: {error.message}; {advice}") from None
        if lacking := self.traffic.dialect.agent_lacks(self._offered, method, accepted):
            raise InputError(f"{method}: the agent does not advertise {lacking}; {advice}")

    def accept(self, method: str, result: Any) -> Json:
        try:
            return self.traffic.dialect.accept_result(method, result)
        except RpcError as error:
            raise AcpsimError(f"the agent's answer to {method} is wrong: {error.message}") from None

    async def ask(self, method: str, params: Any) -> tuple[Answer, Turn | None]:
        """Send a request. Gives its answer, and the turn that it began, if it is a prompt.

        If the caller stops waiting, the request is cancelled.
        """

        def settle(result: Any, error: RpcError | None) -> None:
            body = {"error": error_to_json(error)} if error else {"result": result}
            self.traffic.take("agent", {"id": request_id, **body})

        self.transport.check_open()
        peer = self.transport.peer
        request_id = _send(method, partial(peer.request, method, params, settle))
        exchange = self.traffic.take(
            "client", {"id": request_id, "method": method, "params": params}
        )
        assert exchange
        meaning = exchange.meaning
        turn = (
            exchange.turn if isinstance(meaning, Prompt) and meaning.session is not None else None
        )
        if isinstance(meaning, CloseSession):
            self._cancel_turns(meaning.session)
        try:
            await self._until(lambda: exchange.answer, turn)
        finally:
            if turn is None:
                peer.cancel_request(request_id)
        assert exchange.answer
        if exchange.answer.error:
            raise error_from_json(exchange.answer.error)
        if isinstance(exchange.answer.meaning, Handshake):
            self._offered = exchange.answer.meaning.capabilities
        return exchange.answer, turn

    async def tell(self, method: str, params: Any) -> None:
        """Send a notification."""
        self.transport.check_open()
        self._notify(method, params)
        with anyio.move_on_after(self.transport.grace):  # it stays queued for a slow reader
            await self.transport.flush()

    async def until_ended(self, turn: Turn, *, own: bool = True) -> None:
        if turn.ended is None:
            await self._until(lambda: turn.ended is not None, turn, own)

    def abandon(self, turn: Turn) -> None:
        """Cancel a turn that nobody waits for any more."""
        if turn.ended is None and turn not in self._cancelled:
            self._notify(*self.traffic.dialect.write(Cancel(turn.session)))

    def hear(self, call: Call) -> Meaning | None:
        """What a call from the agent means. An update is added to its turn."""
        exchange = self.traffic.take("agent", {"method": call.method, "params": call.params})
        meaning = exchange.meaning if exchange else None
        if type(meaning) is WorkState:
            self._has_background[meaning.session] = meaning.has_background
        return meaning

    def crosses_cancel(self, call: Call) -> bool:
        """Whether `call` belongs to a turn that has been cancelled, and has not ended yet."""
        return any(t.ended is None and self._is_of_turn(call, t.session) for t in self._cancelled)

    def _is_of_turn(self, call: Call, session_id: str | None) -> bool:
        """Beside background work, only the agent knows whose a question is, and withdraws it."""
        return not self._has_background.get(session_id) and session_id in self._owners(call)

    def _owners(self, call: Call) -> set[str]:
        """The session of `call` and, if that is a subagent's, all those above it."""
        owners: set[str] = set()
        session_id = session_of(call.params)
        while session_id is not None and session_id not in owners:  # an agent may announce a ring
            owners.add(session_id)
            session_id = self.parents.get(session_id)
        return owners

    async def _until(
        self, condition: Callable[[], object], turn: Turn | None, own: bool = True
    ) -> None:
        """Wait within a turn. A caller that stops waiting cancels its `own` turn."""
        if turn is None:
            await self.transport.until(condition)
            return
        try:
            await self.transport.until(lambda: condition() or self._cancelled.get(turn))
        except BaseException:
            if own:
                self.abandon(turn)
            raise
        if not condition():
            cancel, _ = self.traffic.dialect.write(Cancel(turn.session))
            left = "unfinished" if turn.accepted else "unanswered"
            raise AcpsimError(
                f"the agent left a prompt of session {turn.session!r} {left} for "
                f"{self.transport.grace:g} s after {cancel}; if it is only slow, "
                "give fake_client a longer `grace`"
            )

    def _notify(self, method: str, params: Any) -> None:
        _send(method, partial(self.transport.peer.notify, method, params))
        exchange = self.traffic.take("client", {"method": method, "params": params})
        if exchange and isinstance(exchange.meaning, Cancel):
            self._cancel_turns(exchange.meaning.session)

    def _fail_turns(self, error: RpcError) -> None:
        """The message that was lost may be the one that ended them."""
        for turns in list(self.traffic.turns.open.values()):
            for turn in turns[:]:
                self.traffic.turns.end(turn, 0, error=error_to_json(error))

    def _cancel_turns(self, session_id: str | None) -> None:
        for call in list(self.transport.peer.incoming.values()):
            if self._is_of_turn(call, session_id):
                withdraw(call, self.traffic.dialect.read_call(call.method, call.params))
        for turn in self.traffic.turns.open.get(session_id, ()):
            if turn not in self._cancelled and not self.transport.ended:
                self._cancelled[turn] = False
                self.transport.tasks.start(partial(self._time, turn))

    async def _time(self, turn: Turn) -> None:
        if await self.transport.tasks.within(self.transport.grace, lambda: turn.ended is not None):
            del self._cancelled[turn]
        else:
            self._cancelled[turn] = True


def _send(method: str, send: Callable[[], Any]) -> Any:
    try:
        return send()
    except TypeError as error:
        raise InputError(f"the params of {method} are no JSON: {error}") from None
