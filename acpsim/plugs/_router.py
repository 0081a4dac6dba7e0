"""Takes the calls of two lanes through the plugs, and pairs what they send with its answers.

A notification's handler runs in its lane's own task, which keeps order and passes back-pressure
on. A request's handler gets a task, and holds its lane only until it has passed the request on.
"""

from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count
from typing import Any

import anyio
from anyio.abc import TaskGroup

from acpsim._base.errors import RpcError
from acpsim._base.runtime import Changes
from acpsim._rpc.codec import encode
from acpsim._rpc.messages import Json, error_from_json, error_to_json
from acpsim._rpc.peer import CANCEL_REQUEST
from acpsim.plugs._frames import Frame
from acpsim.plugs._lane import CANCELS, Exchange, Lane, Pending
from acpsim.plugs._stack import Deliver
from acpsim.plugs._types import Direction, Message


class Router:
    """`absence(direction)` is the error of `next()` when that side can no longer answer."""

    def __init__(
        self,
        route: Callable[[Message, Deliver], Awaitable[Any]],
        absence: Callable[[Direction], Exception],
        fail: Callable[[BaseException], None],
        changes: Changes,
    ) -> None:
        self._route, self._absence, self._fail = route, absence, fail
        self._changes = changes
        self._ids = (f"plug-{number}" for number in count(1))

    async def serve(self, lane: Lane, tasks: TaskGroup) -> None:
        """Returns at the end of the lane's input."""
        while frame := await lane.next_frame():
            wire = frame.message
            if wire and "method" in wire:
                params, is_request = wire.get("params"), "id" in wire
                call = Message(wire["method"], params, lane.direction, notification=not is_request)
                exchange = Exchange(frame, call, wire.get("id"), encode(params))
                if is_request:
                    lane.exchanges[exchange] = None
                    lane.holder = exchange
                    tasks.start_soon(self._handle, lane, exchange)
                else:
                    await self._handle(lane, exchange)
            elif wire and (pending := lane.settle(frame)):
                lane.holder = None if pending.abandoned else pending.exchange
            else:
                lane.write(frame)

    async def _handle(self, lane: Lane, exchange: Exchange) -> None:
        absences: list[Exception] = []
        try:
            try:
                deliver = partial(self._deliver, lane, exchange, absences)
                body = {"result": await self._route(exchange.message, deliver)}
            except RpcError as error:
                if exchange.message.notification:
                    error.add_note(f"{exchange.message.method} is a notification, with no answer")
                    raise
                body = {"error": error_to_json(error)}
            if not exchange.message.notification:
                unchanged = encode(body) == exchange.answer_body and exchange.answer
                lane.back.write(unchanged or Frame.of({"id": exchange.id, **body}))
        except (anyio.get_cancelled_exc_class(), GeneratorExit):
            raise
        except BaseException as error:  # pytest.fail raises one
            # If the other side is gone, the caller learns that from its pipe, as without plugs.
            if error not in absences:
                self._fail(error)
        finally:
            lane.exchanges.pop(exchange, None)
            lane.release(exchange)
            lane.back.release(exchange)
            self._changes.announce()

    async def _deliver(
        self, home: Lane, exchange: Exchange, absences: list[Exception], message: Message
    ) -> Any:
        lane = home if message.direction == home.direction else home.back
        is_origin = lane is home and message.method == exchange.message.method
        is_first = is_origin and not exchange.forwarded
        exchange.forwarded |= is_origin
        fields: Json = {"method": message.method}
        if not message.notification:
            fields = {"id": exchange.id if is_first else next(self._ids), **fields}
        if message.params is not None:
            fields["params"] = message.params
        unchanged = is_first and encode(message.params) == exchange.params
        frame = exchange.frame if unchanged else Frame.of(fields)

        if message.notification:
            if is_origin and message.method in CANCELS:
                _write_cancel(lane, message, frame)
            else:
                lane.write(frame)
            await self._changes.until(lane.has_room)
            return None

        lane.write(frame)
        home.back.release(exchange)
        if is_first:
            for cancel in exchange.cancels:
                lane.write(cancel)
            home.release(exchange)
        answer = await self._answer_to(fields["id"], lane, exchange)
        if answer is None or answer.message is None:
            absences.append(self._absence(lane.direction))
            raise absences[-1]
        error = error_from_json(answer.message["error"]) if "error" in answer.message else None
        if is_first:
            body = (
                {"error": error_to_json(error)} if error else {"result": answer.message["result"]}
            )
            exchange.answer, exchange.answer_body = answer, encode(body)
        if error:
            raise error
        return answer.message["result"]

    async def _answer_to(self, id: Any, lane: Lane, exchange: Exchange) -> Frame | None:
        if lane.gone or lane.back.awaits_in_vain(exchange):
            return None
        pending = Pending(exchange)
        lane.pending.setdefault(id, deque()).append(pending)
        stalls = int(bool(exchange.message.notification))
        own_ids = exchange.open_ids if lane.direction == exchange.message.direction else []
        own_ids.append(id)
        lane.back.stalled += stalls
        self._changes.announce()
        try:
            await pending.done.wait()
        finally:
            pending.abandoned = True  # if the plug stopped waiting, the late answer is dropped
            lane.back.stalled -= stalls
            own_ids.remove(id)
        return pending.answer


def _write_cancel(lane: Lane, cancel: Message, frame: Frame) -> None:
    """A cancel that has overtaken its request would be lost, so it follows that request."""
    params = cancel.params if isinstance(cancel.params, dict) else {}
    if cancel.method == CANCEL_REQUEST:
        targets = [e for e in lane.exchanges if e.id == params.get("requestId", ...)]
        for id in [id for target in targets for id in target.open_ids if id != target.id]:
            lane.write(Frame.of({"method": CANCEL_REQUEST, "params": {"requestId": id}}))
    else:
        targets = [e for e in lane.exchanges if _is_prompt(e.message, params.get("sessionId"))]
    held = [target for target in targets if not target.forwarded]
    for target in held:
        target.cancels.append(frame)
    if not held or len(held) < len(targets):
        lane.write(frame)


def _is_prompt(message: Message, session: object) -> bool:
    return (
        message.method == "session/prompt"
        and isinstance(message.params, dict)
        and message.params.get("sessionId") == session
    )
