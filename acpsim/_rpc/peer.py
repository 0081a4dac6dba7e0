"""One end of a JSON-RPC connection: it pairs requests with answers, in both directions."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from typing import Any, TypeAlias

import msgspec

from acpsim._base.errors import RpcError
from acpsim._rpc.codec import encode
from acpsim._rpc.messages import (
    InvalidLine,
    Json,
    RequestId,
    error_from_json,
    error_to_json,
    is_id,
    parse,
)

CANCEL_REQUEST = "$/cancel_request"

OnAnswer: TypeAlias = Callable[[Any, RpcError | None], None]


class Call(msgspec.Struct, eq=False):
    """A request or a notification from the other side.

    A request is answered once: later answers, and any answer to a notification, are dropped.
    Set `on_cancel` to hear of a `$/cancel_request`; the request is still owed its answer.
    """

    peer: Peer
    method: str
    params: Any
    id: RequestId
    is_request: bool
    open: bool
    on_cancel: Callable[[], None] | None = None

    def answer(self, value: Any, key: str = "result") -> None:
        if self.open:
            line, peer = encode({"jsonrpc": "2.0", "id": self.id, key: value}), self.peer
            self.open, self.on_cancel = False, None
            if peer.incoming.get(self.id) is self:
                del peer.incoming[self.id]
            peer.write(line)

    def fail(self, error: RpcError) -> None:
        self.answer(error_to_json(error), "error")


class Peer:
    """Takes lines through `receive`, and hands lines without their ends to `write`."""

    def __init__(
        self, write: Callable[[bytes], None], on_call: Callable[[Call], None] | None = None
    ) -> None:
        self.write = write
        self.on_call = on_call
        self.next_id: Callable[[], RequestId] = count().__next__
        self.incoming: dict[RequestId, Call] = {}
        self.outgoing: dict[RequestId, OnAnswer] = {}

    def request(self, method: str, params: Any, on_answer: OnAnswer) -> RequestId:
        """Send a request. `on_answer(result, error)` is called when its response arrives."""
        request_id = self.next_id()
        line = _encode_call({"jsonrpc": "2.0", "id": request_id, "method": method}, params)
        self.outgoing[request_id] = on_answer
        self.write(line)
        return request_id

    def notify(self, method: str, params: Any) -> None:
        self.write(_encode_call({"jsonrpc": "2.0", "method": method}, params))

    def cancel_request(self, request_id: RequestId) -> None:
        if request_id in self.outgoing:
            self.notify(CANCEL_REQUEST, {"requestId": request_id})

    def receive(self, line: bytes) -> None:
        try:
            message = parse(line)
        except InvalidLine as error:
            self.refuse(error)
        else:
            self.dispatch(message)

    def dispatch(self, message: Json) -> None:
        if "method" not in message:
            if on_answer := self.outgoing.pop(message["id"], None):
                error = message.get("error")
                on_answer(message.get("result"), error_from_json(error) if error else None)
        elif message["method"] == CANCEL_REQUEST and "id" not in message:
            self._cancel_incoming(message.get("params"))
        else:
            asks = "id" in message
            call = Call(
                self, message["method"], message.get("params"), message.get("id"), asks, asks
            )
            if asks:
                self.incoming[call.id] = call
            if self.on_call:
                self.on_call(call)

    def refuse(self, error: InvalidLine) -> None:
        """Answer a line that is not a message, so that neither side waits on it for ever."""
        value = error.value if type(error.value) is dict else {}
        claimed = value.get("id") if is_id(value.get("id")) else None
        is_call = "method" in value
        if not is_call and "error" in value and value.get("id") is None:
            return  # answering an error about a bad line could go back and forth for ever
        reply = {"jsonrpc": "2.0", "id": claimed if is_call else None}
        self.write(encode({**reply, "error": error_to_json(error)}))
        if not is_call and "jsonrpc" in value and claimed in self.outgoing:
            self.outgoing.pop(claimed)(None, error)

    def _cancel_incoming(self, params: Any) -> None:
        if type(params) is dict and "requestId" in params and is_id(params["requestId"]):
            call = self.incoming.get(params["requestId"])
            if call and call.on_cancel:
                call.on_cancel()


def _encode_call(message: Json, params: Any) -> bytes:
    if params is not None:
        message["params"] = params
    return encode(message)
