"""Takes the calls of two queues through the plugs, and sends what these pass on.

A notification's handler runs in its queue's own task, which keeps order and passes back-pressure
on. A request's handler gets a task, and holds up its queue only until it sends a request.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count
from typing import Any

from anyio.abc import TaskGroup

from acpsim._base.errors import RpcError
from acpsim._base.tasks import is_interruption
from acpsim._protocol.events import Prompt, session_of
from acpsim._rpc.codec import encode
from acpsim._rpc.messages import Json, error_from_json, error_to_json
from acpsim._rpc.peer import CANCEL_REQUEST
from acpsim.plugs._lines import Line
from acpsim.plugs._queue import MessageQueue, Received
from acpsim.plugs._stack import Deliver
from acpsim.plugs._types import Direction, Message


class Router:
    """`absence(direction)` is the error of `next()` when that side can no longer answer."""

    def __init__(
        self,
        route: Callable[[Message, Deliver], Awaitable[Any]],
        absence: Callable[[Direction], Exception],
        fail: Callable[[BaseException], None],
    ) -> None:
        self._route, self._absence, self._fail = route, absence, fail
        self._ids = (f"plug-{number}" for number in count(1))

    async def serve(self, queue: MessageQueue, tasks: TaskGroup) -> None:
        """Returns at the end of the queue's input."""
        while received := await queue.next():
            if received.call and received.kind == "request":
                queue.requests[received], queue.holders[received] = None, "request"
                tasks.start_soon(self._handle, queue, received, received.call)
            elif received.call:
                await self._handle(queue, received, received.call)
            elif not received.answers:
                queue.write(received.line)
            elif awaited := queue.awaited.get(received.answers):  # else the plug stopped waiting
                queue.holders[awaited.origin] = "answer"
                awaited.answer = received.line
                awaited.done.set()

    async def _handle(self, queue: MessageQueue, origin: Received, call: Message) -> None:
        absences: list[Exception] = []
        try:
            try:
                deliver = partial(self._deliver, queue, origin, call, absences)
                body = {"result": await self._route(call, deliver)}
            except RpcError as error:
                if call.notification:
                    error.add_note(f"{call.method} is a notification, with no answer")
                    raise
                body = {"error": error_to_json(error)}
            if origin.answer and origin.answer[0] == encode(body):
                queue.back.write(origin.answer[1])
            elif not call.notification:
                queue.back.write(Line.of({"id": origin.id, **body}))
        except BaseException as error:  # pytest.fail raises one
            if is_interruption(error):
                raise
            # If the other side is gone, the caller learns that from its pipe, as without plugs.
            if error not in absences:
                self._fail(error)
        finally:
            queue.requests.pop(origin, None)
            queue.release(origin)

    async def _deliver(
        self,
        home: MessageQueue,
        origin: Received,
        call: Message,
        absences: list[Exception],
        sent: Message,
    ) -> Any:
        queue = home if sent.direction == home.direction else home.back
        is_origin = queue is home and sent.method == call.method
        is_first = is_origin and not origin.forwarded
        origin.forwarded |= is_origin
        fields: Json = {"method": sent.method}
        if not sent.notification:
            fields = {"id": origin.id if is_first else next(self._ids), **fields}
        if sent.params is not None:
            fields["params"] = sent.params
        line = origin.line if is_first and encode(sent.params) == origin.params else Line.of(fields)

        if is_origin and origin.kind == "cancel":
            _write_cancel(queue, sent, line)
        else:
            queue.write(line)
        if sent.notification:
            return await queue.changes.until(queue.has_room)

        for cancel in origin.cancels if is_first else ():
            queue.write(cancel)
        # The answer may depend on anything that waits behind this handler.
        queue.release(origin)
        answer = await queue.back.answer_to(fields, origin)
        if answer is None or answer.message is None:
            absences.append(self._absence(queue.direction))
            raise absences[-1]
        result = answer.message.get("result")
        error = error_from_json(answer.message["error"]) if "error" in answer.message else None
        if is_first:
            body = {"error": error_to_json(error)} if error else {"result": result}
            origin.answer = encode(body), answer
        if error:
            raise error
        return result


def _write_cancel(queue: MessageQueue, cancel: Message, line: Line) -> None:
    """A cancel that has overtaken its request would be lost, so it follows that request."""
    if cancel.method == CANCEL_REQUEST:
        params = cancel.params if isinstance(cancel.params, dict) else {}
        targets = [r for r in queue.requests if r.id == params.get("requestId", ...)]
        for exchange, awaited in list(queue.back.awaited.items()):
            if awaited.origin in targets and exchange.id != awaited.origin.id:
                own = {"requestId": exchange.id}  # a request that the handler has sent
                queue.write(Line.of({"method": CANCEL_REQUEST, "params": own}))
    else:
        prompts = {r: r.meaning for r in queue.requests if isinstance(r.meaning, Prompt)}
        targets = [r for r in prompts if prompts[r].session == session_of(cancel.params)]
    held = [target for target in targets if not target.forwarded]
    for target in held:
        target.cancels.append(line)
    if not held or len(held) < len(targets):
        queue.write(line)
