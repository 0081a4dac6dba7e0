"""Which prompt an update belongs to, and when a turn is over.

In v1 a turn ends with the answer to its prompt. In v2 that answer only accepts the prompt, and
the turn ends when the session's work does, which names no prompt.
"""

from collections import defaultdict
from typing import Any

import msgspec

from acpsim._protocol import events
from acpsim._rpc.messages import Json
from acpsim._traffic.content import Content


class Turn(msgspec.Struct, eq=False):
    """A prompt with its updates and its ending. `began` and `ended` are indexes of events.

    One that has `joined` the session's work ends with that work. A tool's change that has no
    `kind` came in a request for permission.
    """

    session: str | None
    blocks: list[Any]
    began: int
    updates: list[events.Update] = []
    ended: int | None = None
    stop_reason: str | None = None
    error: Json | None = None
    accepted: bool = False
    joined: bool = False
    cancelled: bool = False
    key: str = ""

    def content(self) -> Content:
        return Content(self.updates)


class _Work(msgspec.Struct):
    """`prompts` maps the ids of the user's messages to the state that ended their work."""

    is_on: bool = False
    prompts: dict[str | None, events.WorkState | None] = {}
    keys: dict[str, str] = {}  # with the id of the message that each one got


class Turns:
    def __init__(self) -> None:
        # For each session, the first turn runs, and the rest wait unless they have joined it.
        self.open: dict[str | None, list[Turn]] = {}
        self._work: dict[str | None, _Work] = defaultdict(_Work)
        self._echoes = False  # whether the agent is known to report each prompt that it takes

    def running(self, session: str | None) -> Turn | None:
        return self.open[session][0] if session in self.open else None

    def begin(self, prompt: events.Prompt, index: int) -> Turn:
        turn = Turn(prompt.session, prompt.blocks, index, key=prompt.key)
        self.open.setdefault(prompt.session, []).append(turn)
        return turn

    def answer(
        self, turn: Turn, how: events.Meaning | None, error: Json | None, index: int
    ) -> None:
        if not isinstance(how, events.Accepted):
            reason = how.stop_reason if isinstance(how, events.TurnEnded) else None
            self.end(turn, index, reason, error)
            return
        work = self._work[turn.session]
        turn.accepted = True
        if turn.key:
            if work.keys.get(turn.key) == how.message_id:  # a retry, which starts no work
                self.end(turn, index)
            work.keys[turn.key] = how.message_id
        turn.joined |= work.is_on
        if ending := work.prompts.pop(how.message_id, None):  # the answer came after the work
            self.end(turn, index, ending.stop_reason, ending.error)

    def update(self, update: events.Update, index: int) -> None:
        turns = self.open.get(update.session, [])
        for turn in turns:
            if turn.joined or turn is turns[0]:
                turn.updates.append(update)
        if isinstance(update, events.WorkState):
            self._change_state(update, turns, index)
        elif turns and isinstance(update, events.MessagePart) and update.message_id:
            work = self._work[update.session]
            self._echoes |= update.role == "user"
            if update.role != "user":
                turns[0].joined |= not work.is_on  # its agent has left out that it works
            elif not all(turn.accepted for turn in turns):
                work.prompts[update.message_id] = None

    def _change_state(self, state: events.WorkState, turns: list[Turn], index: int) -> None:
        work = self._work[state.session]
        if state.works:
            for turn in turns:
                turn.joined |= turn.accepted or (turn is turns[0] and not work.is_on)
        else:
            if work.is_on:
                if self._echoes and not work.prompts and turns and not turns[0].accepted:
                    turns[0].joined = False  # it crossed work that had no prompt
                    turns[0].updates.clear()
                work.prompts = {key: ending or state for key, ending in work.prompts.items()}
            # An `idle` before the work is a snapshot, unless it answers a cancel.
            is_cancel = state.stop_reason == "cancelled"
            for turn in [t for t in turns if t.joined or (is_cancel and t.cancelled)]:
                self.end(turn, index, state.stop_reason, state.error)
        work.is_on = state.works

    def end(
        self, turn: Turn, index: int, reason: str | None = None, error: Json | None = None
    ) -> None:
        if turn.ended is None:
            turn.ended, turn.stop_reason, turn.error = index, reason, error
            self.open[turn.session].remove(turn)
            if not self.open[turn.session]:
                del self.open[turn.session]
