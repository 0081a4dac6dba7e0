"""The stages that the settings of a `Wire` stand for."""

import re
from collections.abc import Callable
from functools import cached_property
from itertools import count
from random import Random
from typing import Any

from acpsim._fault import Send, Shape, Stage
from acpsim._rpc.codec import encode
from acpsim._rpc.framing import cut_after_newlines
from acpsim._rpc.messages import RequestId
from acpsim._rpc.peer import Call
from acpsim.steps import Step, fail, hang, stop

_MOST_PIECES = 256
_LONGEST_PAUSE = 0.002


class _LineEnd(Stage):
    def on_send(self, send: Send, line: bytes) -> None:
        self.fire()
        self.output.write(line + self.setting)


class _Pieces(Stage):
    def on_write(self, shape: Callable[[bytes], Shape], data: bytes) -> Shape:
        pause, splits = shape(data)
        self.fire()
        size = max(self.setting, -(-len(data) // _MOST_PIECES))
        return pause, splits.union(range(size, len(data), size))


class _SplitCharacters(Stage):
    def on_write(self, shape: Callable[[bytes], Shape], data: bytes) -> Shape:
        pause, splits = shape(data)
        if lead := re.search(rb"[\xc2-\xf4]", data):
            self.fire()
            splits.add(lead.end())
        return pause, splits


class _Seeded(Stage):
    @cached_property
    def draw(self) -> Callable[[], float]:
        return Random(self.setting).random  # its values are the same in every version of Python


class _RandomSplits(_Seeded):
    def on_write(self, shape: Callable[[bytes], Shape], data: bytes) -> Shape:
        pause, splits = shape(data)
        self.fire()
        return pause, splits | {int(self.draw() * len(data)) for _ in range(int(self.draw() * 4))}


class _RandomDelays(_Seeded):
    def on_write(self, shape: Callable[[bytes], Shape], data: bytes) -> Shape:
        pause, splits = shape(data)
        if self.draw() < 0.25:
            self.fire()
            pause += self.draw() * _LONGEST_PAUSE
        return pause, splits


class _Ids(Stage):
    _used: frozenset[int] = frozenset()

    def on_request_id(self, next_id: Callable[[], RequestId]) -> RequestId:
        pending = self.peer.outgoing
        if self.setting == "uuid":
            self.fire()
            return f"ac951300-0000-4000-8000-{next_id():012x}"
        if self.setting == "colliding":
            for request_id, call in self.peer.incoming.items():
                if call.method == "session/prompt" and request_id not in pending:
                    self.fire()
                    return request_id
        free = next(n for n in count() if n not in pending)
        if self.setting == "reused" and free in self._used:
            self.fire()
        self._used |= {free}
        return free


class _OnCancel(Stage):
    def on_cancel(self, steps: Callable[[bool], list[Step]], asking: bool) -> list[Step]:
        if self.setting == "hold" and not asking:
            return steps(asking)
        self.fire()
        hold = Step("await_permissions", {})
        first = {"hold": hold, "ignore": hang(), "end_turn": stop(), "error": fail("Aborted")}
        return [first[self.setting], *steps(asking)]


class _AnswerTwice(Stage):
    def on_answer(self, answer: Callable[[Call, Any], None], call: Call, result: Any) -> None:
        answer(call, result)
        if call.method == self.setting and call.is_request:
            self.fire()
            self.peer.write(encode({"jsonrpc": "2.0", "id": call.id, "result": result}))


class _NullResults(Stage):
    def on_answer(self, answer: Callable[[Call, Any], None], call: Call, result: Any) -> None:
        if result == {} and call.open:
            self.fire()
            result = None
        answer(call, result)


class _OutliveShutdown(Stage):
    def on_shutdown(self, seconds: Callable[[], float | None]) -> float | None:
        self.fire()
        return float(self.setting)

    def on_signal(self, survives: Callable[[], bool]) -> bool:
        self.fire()
        return True


class _ExitPoint(Stage):
    _messages = 0

    def on_start(self, start: Callable[[], None]) -> None:
        if self.setting[:2] == ("start", 0):
            self._exit()
        start()

    def on_receive(self, record: Send, line: bytes) -> None:
        self._count(record, line, half=b"")

    def on_send(self, send: Send, line: bytes) -> None:
        self._count(send, line, half=line[: len(line) // 2])

    def on_raw(self, write: Send, data: bytes) -> None:
        """Each line that raw bytes end counts as a message, as in the transcript."""
        for piece in cut_after_newlines(data):
            if piece.endswith(b"\n") and (self.output.unfinished + piece).strip():
                self.on_send(write, piece)
            else:
                write(piece)

    def _count(self, move: Send, line: bytes, half: bytes) -> None:
        self._messages += 1
        moment = self.setting[0] if self._messages == self.setting[1] else None
        if moment == "inside":
            self.output.write(half)
        elif moment != "before":
            move(line)
        if moment in ("before", "inside", "after"):
            self._exit()

    def _exit(self) -> None:
        self.fire()
        self.output.exit(self.setting[2])


# From the pipe inwards: a later stage wraps the earlier ones.
STAGES: dict[str, type[Stage]] = {
    "line_end": _LineEnd,
    "piece_size": _Pieces,
    "split_characters": _SplitCharacters,
    "split_seed": _RandomSplits,
    "delay_seed": _RandomDelays,
    "ids": _Ids,
    "on_cancel": _OnCancel,
    "answer_twice": _AnswerTwice,
    "null_results": _NullResults,
    "outlive_shutdown": _OutliveShutdown,
    "exit_point": _ExitPoint,
}


def compile_wire(settings: dict[str, Any]) -> list[tuple[int, type[Stage], Any]]:
    """For each setting its place in the order, its stage, and its value."""
    ranked = [
        (rank, stage, settings[name])
        for rank, (name, stage) in enumerate(STAGES.items())
        if name in settings
    ]
    return ranked + [(len(STAGES), stage, value) for stage, value in settings.get("_stages", ())]
