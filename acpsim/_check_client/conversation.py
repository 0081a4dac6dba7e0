"""What a run's transcript says about how far the client came."""

from collections.abc import Sequence
from typing import TypeVar

from acpsim._base.errors import printable, shorten
from acpsim._check_client.texts import PROMPTS, reply_chunks
from acpsim._protocol.events import (
    AskPermission,
    Cancel,
    Handshake,
    Meaning,
    OpenSession,
    has,
    text_of,
)
from acpsim._traffic.events import Event, Side
from acpsim._traffic.exchanges import Exchange, Turn
from acpsim._transcript.drawing.rows import rows
from acpsim._transcript.transcript import Transcript

_M = TypeVar("_M", bound=Meaning)


class Conversation:
    """Only the turns from the event `since` on count: those before are an earlier command's."""

    def __init__(self, transcript: Transcript, since: int) -> None:
        self.transcript, self.events, self.since = transcript, transcript.events, since
        self._traffic = transcript._traffic

    @property
    def version(self) -> int:
        return max((each.dialect.version for each in self._traffic.connections.values()), default=1)

    @property
    def turns(self) -> list[Turn]:
        """Less those of the client's own, such as one that asks for a title in another session."""
        turns = [turn for turn in self._traffic.turns if turn.began >= self.since]
        if not (ours := list(filter(_has_our_prompt, turns))):
            return turns
        turns = turns[turns.index(ours[0]) :]
        exact = [turn for turn in ours if _prompt_of(turn).strip() in PROMPTS] or ours
        return [turn for turn in turns if turn.session in {each.session for each in exact}]

    def reply_in(self, turn: Turn) -> tuple[str, ...] | None:
        """The chunks of the reply that ended the turn. A fault may have spoilt its beginning."""
        if turn.ended is None or turn.error or turn.stop_reason == "cancelled":
            return None
        said = turn.content().text
        replies = map(reply_chunks, range(1, len(self._traffic.turns) + 1))
        return next((chunks for chunks in replies if chunks[-1] in said), None)

    def calls(self, side: Side, kind: type[Meaning] | None = None) -> list[Exchange]:
        found = (call for call in self._traffic.exchanges if call.side == side)
        return [call for call in found if kind is None or isinstance(call.meaning, kind)]

    def sent(self, kind: type[_M]) -> list[_M]:
        return [call.meaning for call in self.calls("client") if isinstance(call.meaning, kind)]

    def lacks(self, capabilities: Sequence[str]) -> list[str]:
        offered = [hello.capabilities for hello in self.sent(Handshake)]
        return [name for name in capabilities if not any(has(each, name) for each in offered)]

    def loads(self) -> list[Exchange]:
        """The calls that load or resume a session."""
        opening = self.calls("client", OpenSession)
        return [call for call in opening if getattr(call.meaning, "how", "") != "new"]

    def session(self) -> str | None:
        """The one that was opened last."""
        answers = [call.answer for call in self.calls("client", OpenSession) if call.answer]
        return next((a.meaning.session for a in reversed(answers) if a.meaning), None)

    def waiting(self, side: Side) -> list[Exchange]:
        """The requests of this side that are open in the last process."""
        if not self.events:
            return []
        unanswered = self._traffic.connections[self.events[-1].process].open.values()
        return [call for calls in unanswered for call in calls if call.side == side]

    def open_permissions(self) -> list[Exchange]:
        return [call for call in self.waiting("agent") if isinstance(call.meaning, AskPermission)]

    def agent_is_gone(self) -> bool:
        return bool(self._last("exit", "agent") or self._last("eof", "agent"))

    def outwaited_the_agent(self) -> bool:
        """Whether it did nothing between the end of the agent's stdout and its exit, much later."""
        closed, gone = self._last("eof", "agent"), self._last("exit", "agent")
        if not closed or not gone or self._last("eof", "client"):
            return False
        return bool(gone.data > 0 and gone.at - closed.at >= 1)

    def last_messages(self) -> list[str]:
        end = range(max(0, len(self.events) - 20), len(self.events))
        found = [row for row in rows(self.events, only=end) if row.style != "note"]
        return [f"{row.events[0].side}: {row.text(110)}" for row in found[-2:]]

    def standstill(self) -> str:
        """Where things stood at the end."""
        if len(self.events) <= self.since:
            return "it had not started the agent"
        if self._last("eof", "client"):
            lives = "had exited" if self._last("exit", "agent") else "lived on"
            return f"it had closed the agent's stdin, and the agent {lives}"
        if self._last("exit", "agent"):
            return "the agent had exited"
        if self._last("eof", "agent"):
            return "the agent had closed its stdout"
        if asked := self.waiting("agent"):
            return f"it had not answered the agent's {_name(asked[-1])}"
        if self.events[-1].kind == "stderr":
            return "the agent was writing to stderr, which blocks unless the client reads it"
        turn = self.turns[-1] if self.turns else None
        if turn and turn.ended is None and self.sent(Cancel):
            return "it still waited for the turn that it had cancelled"
        if asked := self.waiting("client"):
            return f"it waited for the answer to {_name(asked[-1])}"
        if turn:
            how = "an error" if turn.error else turn.stop_reason or "no stop reason"
            ended = f"the agent had ended the turn with {how}"
            return "the turn had not ended" if turn.ended is None else ended
        if not (answered := [call for call in self.calls("client") if call.answer]):
            return "it had started the agent, and sent no request"
        how = "refused" if answered[-1].answer and answered[-1].answer.error else "answered"
        return f"the agent had {how} {_name(answered[-1])}, and it had sent nothing more"

    def _last(self, kind: str, side: Side) -> Event | None:
        """An event of the last process."""
        wanted = (self.events[-1].process if self.events else 0), kind, side
        return next((e for e in self.events if (e.process, e.kind, e.side) == wanted), None)


def _name(call: Exchange) -> str:
    return printable(shorten(call.method))


def _prompt_of(turn: Turn) -> str:
    return "\n".join(text_of(block) or "" for block in turn.blocks)


def _has_our_prompt(turn: Turn) -> bool:
    return any(prompt in _prompt_of(turn) for prompt in PROMPTS)
