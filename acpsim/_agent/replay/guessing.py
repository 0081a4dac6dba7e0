"""Puts back the client's calls that a log lacks, as far as the agent's messages imply them."""

from collections import deque
from itertools import count

from acpsim._agent.turns import END_TURN
from acpsim._base.errors import METHOD_NOT_FOUND
from acpsim._protocol import events
from acpsim._protocol.events import Meaning, field, session_of
from acpsim._protocol.versions import dialect_shown_by
from acpsim._rpc.codec import encode
from acpsim._rpc.messages import Json
from acpsim._traffic.events import Event, Side
from acpsim._traffic.exchanges import Connection

GUESSED = "guessed-"  # how the id of such a call begins

_HELLO = events.Handshake(None, None, {})
_NEW = events.OpenSession(None, "new", "")
_PROMPT = events.Prompt(None, [])


def with_guessed_calls(of_one_process: list[Event]) -> list[Event]:
    """An answer that tells nothing of its call is left out."""
    guesser = _Guesser()
    for event in of_one_process:
        guesser.take(event)
    guesser.finish()
    return guesser.events


class _Guesser:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self._connection = Connection()
        self._numbers = count(1)
        self._prompts: deque[str] = deque()  # the guessed ones that are open
        self._session: str | None = None

    def take(self, event: Event) -> None:
        message, connection = event.message, self._connection
        if message is None:
            self.events.append(event)
        elif event.side == "client" or (
            "method" not in message and ("client", message["id"]) in connection.open
        ):
            self._keep(event, message)
        elif "method" in message:
            if not connection.turns.open and self._is_work(message):
                self._session = session_of(message["params"])
                self._prompts.append(self._call(event, _PROMPT))
            self._keep(event, message)
        elif message["id"] is not None and (asked := self._asked(message)):
            begun = asked is _PROMPT and self._prompts
            id = self._prompts.popleft() if begun else self._call(event, asked)
            self._add(event, "agent", {**message, "id": id})

    def finish(self) -> None:
        """A log that stops in mid-turn is more likely cut than proof of a hang."""
        ending = END_TURN if self._connection.dialect.version == 1 else {"messageId": GUESSED}
        for id in self._prompts if self.events and self.events[-1].kind != "exit" else ():
            self._add(self.events[-1], "agent", {"jsonrpc": "2.0", "id": id, "result": ending})

    def _is_work(self, call: Json) -> bool:
        dialect = dialect_shown_by(call, self._connection.dialect)
        match dialect.read_call(call["method"], call.get("params")):
            case events.WorkState(works=works):
                return works
            case events.Chunk() | events.MessageChange() | events.ToolChange():
                return True
            case events.Update(fields=fields):
                return "entries" in fields  # a plan
            case meaning:
                return bool(meaning and meaning.session and "id" in call)

    def _asked(self, answer: Json) -> Meaning | None:
        if "error" in answer:
            refused = answer["error"]["code"] == METHOD_NOT_FOUND
            return None if refused else _PROMPT if self._session else _NEW
        result = field(dict, answer, "result")
        if "protocolVersion" in result:
            return _HELLO
        if session_of(result):
            return _NEW
        return _PROMPT if "stopReason" in result or "messageId" in result else None

    def _call(self, before: Event, meaning: Meaning) -> str:
        dialect, id = self._connection.dialect, f"{GUESSED}{next(self._numbers)}"
        method = next(name for name in dialect.methods if dialect.read_call(name, None) == meaning)
        params = {"sessionId": self._session} if meaning is _PROMPT else {}
        self._add(
            before, "client", {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
        )
        return id

    def _add(self, at: Event, side: Side, message: Json) -> None:
        self._keep(Event(at.at, at.process, side, "line", encode(message)), message)

    def _keep(self, event: Event, message: Json) -> None:
        self._connection.take(event.side, message)
        self._session = session_of(message.get("result") or message.get("params")) or self._session
        self.events.append(event)
