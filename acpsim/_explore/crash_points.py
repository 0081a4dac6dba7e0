"""The points at which an agent could have died, read from the transcript of a run."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec

from acpsim._fault import Fault, Moment, Wire
from acpsim._protocol.v1.methods import session_of
from acpsim._rpc.messages import Json
from acpsim._traffic.events import OTHER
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
    for event in transcript.events:
        spawn = event.process
        if spawn <= after_spawn:
            continue
        where = f" in spawn {spawn}" if spawn > 1 else ""
        if event.kind == "spawn":
            namers[spawn] = _Namer()
            yield Crash(spawn, "start", 0, f"at start{where}")
        elif event.kind == "line":
            namer = namers[spawn]
            name = namer.name(event.side, event.message) + where
            yield Crash(spawn, "before", namer.messages, f"before {name}")
            if event.side == "agent":
                yield Crash(spawn, "inside", namer.messages, f"inside {name}")
            yield Crash(spawn, "after", namer.messages, f"after {name}")


class _Namer:
    """Names the messages of one process as a person would."""

    def __init__(self) -> None:
        self.messages = 0
        self._counts: Counter[tuple[str, str]] = Counter()
        self._requests: dict[tuple[str, Any], str] = {}
        self._open: dict[Any, tuple[Any, str]] = {}

    def name(self, side: str, message: Json | None) -> str:
        self.messages += 1
        if message is None:
            return self._counted("line that is no message", "")
        if "method" not in message:
            if side == "agent":
                self._open.pop(message["id"], None)
            return f"the answer to {self._requests.pop((OTHER[side], message['id']), 'nothing')}"
        session = session_of(message.get("params"))
        during = [name for its, name in self._open.values() if its == session and side == "agent"]
        method = "prompt" if message["method"] == "session/prompt" else message["method"]
        name = self._counted(method, f" of {during[0]}" if during else "")
        if "id" in message:
            self._requests[side, message["id"]] = name
            if side == "client" and session is not None:
                self._open[message["id"]] = (session, name)
        return name

    def _counted(self, what: str, within: str) -> str:
        self._counts[what, within] += 1
        n = self._counts[what, within]
        ending = "th" if n % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(n % 10, "th")
        return f"the {n}{ending} {what}{within}"
