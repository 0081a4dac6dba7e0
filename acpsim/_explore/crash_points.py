"""The points at which an agent could have died, read from the transcript of a run."""

from collections import Counter
from collections.abc import Iterator

import msgspec

from acpsim._fault import Fault, Moment, Wire
from acpsim._protocol.events import Prompt, session_of
from acpsim._traffic.events import Event
from acpsim._traffic.exchanges import Exchange, Turn
from acpsim._transcript.transcript import Transcript

_EXIT_CODE = 1


class Crash(msgspec.Struct, frozen=True):
    """A moment in the life of one process. `message` counts from 1, in both directions."""

    spawn: int
    moment: Moment
    message: int
    words: str

    @property
    def id(self) -> str:
        return f"{self.spawn}:{self.moment}" + (f":{self.message}" if self.message else "")

    def as_fault(self) -> Fault:
        wire = Wire(exit_point=(self.moment, self.message, _EXIT_CODE))
        return Fault(f"crash {self.id}", "illegal", self.words, wire=wire, spawns=[self.spawn])


def crashes_in(transcript: Transcript, after_spawn: int) -> Iterator[Crash]:
    """Every point in the processes that were started later than `after_spawn`."""
    namers: dict[int, _Namer] = {}
    for event, exchange in zip(transcript.events, transcript._traffic.at, strict=True):
        spawn = event.process
        if spawn <= after_spawn:
            continue
        where = f" in spawn {spawn}" if spawn > 1 else ""
        if event.kind == "spawn":
            namers[spawn] = _Namer()
            yield Crash(spawn, "start", 0, f"at start{where}")
        elif event.kind == "line":
            namer = namers[spawn]
            name = namer.name(event, exchange) + where
            yield Crash(spawn, "before", namer.messages, f"before {name}")
            if event.side == "agent":
                yield Crash(spawn, "inside", namer.messages, f"inside {name}")
            yield Crash(spawn, "after", namer.messages, f"after {name}")


class _Namer:
    """Names the messages of one process as a person would."""

    def __init__(self) -> None:
        self.messages = 0
        self._counts: Counter[tuple[str, str]] = Counter()
        self._open: dict[Exchange | None, str] = {}
        self._turns: dict[Turn | None, str] = {}

    def name(self, event: Event, exchange: Exchange | None) -> str:
        self.messages += 1
        if (message := event.message) is None:
            return self._counted("line that is not JSON-RPC", "")
        if exchange is None or "method" not in message:
            return f"the answer to {self._open.pop(exchange, 'nothing')}"
        session, within = session_of(exchange.params), ""
        if event.side == "agent" and session is not None:
            asked = (
                n
                for e, n in self._open.items()
                if e and e.side == "client" and session_of(e.params) == session
            )
            # In v2 a turn outlasts the answer to its prompt.
            owner = self._turns.get(exchange.turn) or next(asked, None)
            within = f" of {owner}" if owner else ""
        name = self._counted(
            "prompt" if isinstance(exchange.meaning, Prompt) else exchange.method, within
        )
        if exchange.is_request:
            self._open[exchange] = name
        if exchange.turn:
            self._turns.setdefault(exchange.turn, name)
        return name

    def _counted(self, what: str, within: str) -> str:
        self._counts[what, within] += 1
        n = self._counts[what, within]
        ending = "th" if n % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(n % 10, "th")
        return f"the {n}{ending} {what}{within}"
