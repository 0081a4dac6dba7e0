"""For faults that change the agent's own messages, or send more around them."""

from collections.abc import Callable
from typing import Any

import msgspec

from acpsim._fault import Process, Send, Stage
from acpsim._protocol.events import field, session_of
from acpsim._rpc.codec import encode, read_record
from acpsim._rpc.messages import Json
from acpsim._rpc.peer import Call


class Sent(msgspec.Struct):
    """A message on its way out. `update` and `ending` are parts of it, and are otherwise empty.

    `ending` holds the stop reason of the turn that it ends. Only in v2 is there one that `begins`.
    """

    message: Json
    session: str | None
    update: Json
    answers_prompt: bool
    begins: bool = False
    ending: Json = {}

    @property
    def is_reply_chunk(self) -> bool:
        return self.update.get("sessionUpdate") == "agent_message_chunk"

    @property
    def ends_well(self) -> bool:
        return self.ending.get("stopReason") == "end_turn"

    def beside(self, kind: str, /, **fields: Any) -> Json:
        """Another update for its session."""
        params = {"sessionId": self.session, "update": {"sessionUpdate": kind, **fields}}
        return {"jsonrpc": "2.0", "method": "session/update", "params": params}


class Rewriter(Stage):
    def __init__(self, setting: Any, fire: Callable[[], None], process: Process) -> None:
        super().__init__(setting, fire, process)
        self._answering: Call | None = None
        self._working: set[str | None] = set()

    def rewrite(self, sent: Sent) -> list[Any] | None:
        """The messages to send in its place, which fires the fault; or None to leave it alone."""

    def on_answer(self, answer: Callable[[Call, Any], None], call: Call, result: Any) -> None:
        self._answering = call
        answer(call, result)
        self._answering = None

    def on_send(self, send: Send, line: bytes) -> None:
        messages = self.rewrite(self.read(line))
        if messages is not None:
            self.fire()
        for each in [line] if messages is None else map(encode, messages):
            send(each)

    def read(self, line: bytes) -> Sent:
        message = field(dict, read_record(line))
        params, call = message.get("params"), self._answering
        if "result" in message and call and call.method == "session/prompt":
            ending = {} if self.process.version == 2 else field(dict, message, "result")
            return Sent(message, session_of(call.params), {}, True, ending=ending)
        sent = Sent(message, session_of(params), field(dict, params, "update"), False)
        state = sent.update.get("state")
        if state in ("running", "requires_action") and sent.session not in self._working:
            self._working.add(sent.session)
            sent.begins = True
        elif state == "idle" and sent.session in self._working:
            self._working.remove(sent.session)
            sent.ending = sent.update
        return sent


class OtherEnding(Rewriter):
    """A turn that ends well gets the setting's fields in place of its stop reason."""

    def rewrite(self, sent: Sent) -> list[Any] | None:
        if not sent.ends_well:
            return None
        del sent.ending["stopReason"]
        sent.ending.update(self.setting)
        return [sent.message]
