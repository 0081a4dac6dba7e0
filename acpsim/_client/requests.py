"""The client's own requests and notifications, and what cancelling a turn brings with it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import anyio

from acpsim._base.errors import AcpsimError, InputError, RpcError
from acpsim._client.connection import Connection
from acpsim._client.responder import withdraw
from acpsim._protocol.v1.methods import session_of
from acpsim._rpc.peer import Call

_PROMPT, _CANCEL = "session/prompt", "session/cancel"


class Pending:
    """A request on its way. `turn_of` is its session, if it is a prompt."""

    def __init__(self, turn_of: str | None) -> None:
        self.turn_of = turn_of
        self.answered = self.cancelled = self.overdue = False
        self.result: Any = None
        self.error: RpcError | None = None

    def is_settled(self) -> bool:
        return self.answered or self.overdue


class Requests:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.parents: dict[str, str] = {}  # of the subagents' sessions
        self._turns: list[Pending] = []

    async def ask(
        self, method: str, params: Any, on_answer: Callable[[], object] | None = None
    ) -> Any:
        """Send a request, and give its result. If the caller stops waiting, it is cancelled."""
        self.connection.check_open()
        session_id = session_of(params)
        pending = Pending(session_id if method == _PROMPT else None)

        def settle(result: Any, error: RpcError | None) -> None:
            pending.answered, pending.result, pending.error = True, result, error
            if pending in self._turns:
                self._turns.remove(pending)
            if on_answer:
                on_answer()

        peer = self.connection.peer
        request_id = _send(method, partial(peer.request, method, params, settle))
        if pending.turn_of is not None:
            self._turns.append(pending)
        elif method == "session/close" and session_id is not None:
            self._cancel_turns(session_id)
        try:
            await self._until_answered(pending)
        finally:
            if pending.turn_of is None:
                peer.cancel_request(request_id)
            elif not pending.answered and not pending.cancelled:
                self._notify(_CANCEL, {"sessionId": pending.turn_of})
        if pending.error:
            raise pending.error
        return pending.result

    async def tell(self, method: str, params: Any) -> None:
        """Send a notification."""
        self.connection.check_open()
        self._notify(method, params)
        with anyio.move_on_after(self.connection.grace):  # it stays queued for a slow reader
            await self.connection.flush()

    async def until_idle(self, session_id: str) -> None:
        """Wait out a turn that nobody waits for, so that its updates stay apart from the next."""
        while turn := next((t for t in self._turns if t.turn_of == session_id), None):
            await self._until_answered(turn)

    def crosses_cancel(self, call: Call) -> bool:
        """Whether `call` belongs to a turn that has been cancelled, and has not ended yet."""
        return any(turn.cancelled and turn.turn_of in self._owners(call) for turn in self._turns)

    def _owners(self, call: Call) -> set[str]:
        """The session of `call` and, if that is a subagent's, all those above it."""
        owners: set[str] = set()
        session_id = session_of(call.params)
        while session_id is not None and session_id not in owners:  # an agent may announce a ring
            owners.add(session_id)
            session_id = self.parents.get(session_id)
        return owners

    async def _until_answered(self, pending: Pending) -> None:
        await self.connection.until(pending.is_settled)
        if not pending.answered:
            raise AcpsimError(
                f"the agent left a prompt of session {pending.turn_of!r} unanswered for "
                f"{self.connection.grace:g} s after session/cancel; if it is only slow, "
                "give fake_client a longer `grace`"
            )

    def _notify(self, method: str, params: Any) -> None:
        _send(method, partial(self.connection.peer.notify, method, params))
        if method == _CANCEL and (session_id := session_of(params)) is not None:
            self._cancel_turns(session_id)

    def _cancel_turns(self, session_id: str) -> None:
        for call in list(self.connection.peer.incoming.values()):
            if session_id in self._owners(call):
                withdraw(call)
        for turn in self._turns:
            if turn.turn_of == session_id and not turn.cancelled and not self.connection.ended:
                turn.cancelled = True
                self.connection.tasks.start(partial(self._time, turn))

    async def _time(self, turn: Pending) -> None:
        turn.overdue = not await self.connection.within(self.connection.grace, turn.is_settled)


def _send(method: str, send: Callable[[], Any]) -> Any:
    try:
        return send()
    except TypeError as error:
        raise InputError(f"the params of {method} are no JSON: {error}") from None
