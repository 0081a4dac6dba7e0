"""What was seen of one run, and what that says about how far the client came."""

import json
import re
from typing import TypeVar

import msgspec

from acpsim._base.errors import printable, shorten
from acpsim._check_client.agent import REPLY
from acpsim._host.commands import signal_name
from acpsim._judge.rules import Violation
from acpsim._protocol.events import Cancel, Meaning
from acpsim._traffic.exchanges import Turn
from acpsim._transcript.transcript import Transcript

_M = TypeVar("_M", bound=Meaning)
_STYLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Observation(msgspec.Struct, kw_only=True):
    """`code` is None if the client hung. `took` is by the run's clock, `seconds` by the wall's."""

    code: int | None
    took: float
    seconds: float
    stdout: str
    stderr: str
    transcript: Transcript
    fired: bool
    interrupted: bool
    left_agent: bool
    violations: list[Violation]

    @property
    def turn(self) -> Turn | None:
        return next(reversed(self.transcript._traffic.turns), None)

    @property
    def stop_reason(self) -> str | None:
        return self.turn.stop_reason if self.turn else None

    @property
    def replied(self) -> bool:
        """Whether the agent sent the reply's end. A fault may have spoilt its beginning."""
        said = self.turn.content().text if self.turn else ""
        return self.stop_reason == "end_turn" and REPLY[-3:] in said

    def sent(self, kind: type[_M]) -> list[_M]:
        calls = self.transcript._traffic.exchanges
        return [c.meaning for c in calls if c.side == "client" and isinstance(c.meaning, kind)]

    def printed(self, text: str) -> bool:
        """Whether the client did, as it is or as JSON; colours and white space do not count."""
        forms = {_bare(text), _bare(json.dumps(text)[1:-1])}
        return any(form in out for out in map(_bare, (self.stdout, self.stderr)) for form in forms)

    def exit(self) -> str:
        code = self.code or 0
        return (
            f"exited with status {code}" if code >= 0 else f"died of {signal_name(code) or -code}"
        )

    def last_words(self, *, of_stdout: bool = False) -> str:
        """What to append to a sentence: the end of the client's output, by default of stderr."""
        streams = (self.stdout, self.stderr) if of_stdout else (self.stderr, self.stdout)
        if not (text := next((stream for stream in streams if stream.strip()), None)):
            return "; it printed nothing"
        words = " ".join(_STYLE.sub("", text[-2000:]).split())
        return f'; its output ends "{"…" * (len(words) > 100)}{printable(words[-100:])}"'

    def standstill(self) -> str:
        """Where the conversation stood at the end."""
        if not (events := self.transcript.events):
            return "it had not started the agent"
        last = [(e.kind, e.side) for e in events if e.process == events[-1].process]
        unanswered = self.transcript._traffic.connections[events[-1].process].open.values()
        waiting = {call.side: printable(shorten(call.method)) for *_, call in unanswered}
        if ("exit", "agent") in last:
            return "the agent had exited"
        if ("eof", "agent") in last:
            return "the agent had closed its stdout"
        if "agent" in waiting:
            return f"it had not answered the agent's {waiting['agent']}"
        if events[-1].kind == "stderr":
            return "the agent was writing to stderr, which blocks unless the client reads it"
        if self.sent(Cancel) and "client" in waiting:
            return "it still waited for the turn that it had cancelled"
        if "client" in waiting:
            return f"it waited for the answer to {waiting['client']}"
        return "the agent had answered every request"


def _bare(text: str) -> str:
    return "".join(_STYLE.sub("", text).split())
