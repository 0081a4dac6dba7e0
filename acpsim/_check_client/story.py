"""What a run's transcript and output say about how far the client came."""

import json
import re
from collections.abc import Collection
from typing import Any

from acpsim._base.errors import printable, shorten
from acpsim._check_client.agent import REPLY
from acpsim._check_client.run import Run
from acpsim._client.session import chunk_text
from acpsim._host.commands import signal_name
from acpsim._rpc.messages import Json
from acpsim._traffic.events import OTHER

_STYLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Story:
    def __init__(self, run: Run, allowed_rules: Collection[str]) -> None:
        self.run = run
        self.violations = [
            found
            for found in run.transcript.violations
            if found.side == "client" and found.rule not in allowed_rules
        ]
        self.calls: list[str] = []  # the methods that the client called
        self.capabilities: Any = {}
        self.ending: Json | None = None  # the agent's answer to the last prompt
        self._said = ""
        self._open: dict[tuple[int, str, Any], str] = {}
        for event in run.transcript.events:
            if message := event.message:
                self._take(event.process, event.side, message)

    @property
    def stop_reason(self) -> str | None:
        result = self.ending.get("result") if self.ending else None
        return result.get("stopReason") if isinstance(result, dict) else None

    @property
    def replied(self) -> bool:
        """Whether the agent sent the reply's end. A fault may have spoilt its beginning."""
        return self.stop_reason == "end_turn" and REPLY[-3:] in self._said

    def printed(self, text: str) -> bool:
        """Whether the client did, as it is or as JSON; colours and white space do not count."""
        forms = {_bare(text), _bare(json.dumps(text)[1:-1])}
        outputs = map(_bare, (self.run.stdout, self.run.stderr))
        return any(form in output for output in outputs for form in forms)

    def exit(self) -> str:
        code = self.run.code or 0
        if code >= 0:
            return f"exited with status {code}"
        return f"died of {signal_name(code) or -code}"

    def last_words(self, *, of_stdout: bool = False) -> str:
        """What to append to a sentence: the end of the client's output, by default of stderr."""
        streams = (self.run.stderr, self.run.stdout)
        text = next((s for s in (streams[::-1] if of_stdout else streams) if s.strip()), None)
        if text is None:
            return "; it printed nothing"
        words = " ".join(_STYLE.sub("", text[-2000:]).split())
        return f'; its output ends "{"…" * (len(words) > 100)}{printable(words[-100:])}"'

    def standstill(self) -> str:
        """Where the conversation stood at the end."""
        events = self.run.transcript.events
        if not events:
            return "it had not started the agent"
        last = [event for event in events if event.process == events[-1].process]
        waiting = {side: name for (n, side, _), name in self._open.items() if n == last[0].process}
        if any(event.kind == "exit" for event in last):
            return "the agent had exited"
        if any((event.kind, event.side) == ("eof", "agent") for event in last):
            return "the agent had closed its stdout"
        if "agent" in waiting:
            return f"it had not answered the agent's {waiting['agent']}"
        if last[-1].kind == "stderr":
            return "the agent was writing to stderr, which blocks unless the client reads it"
        if "session/cancel" in self.calls and "client" in waiting:
            return "it still waited for the turn that it had cancelled"
        if "client" in waiting:
            return f"it waited for the answer to {waiting['client']}"
        return "the agent had answered every request"

    def _take(self, process: int, side: str, message: Json) -> None:
        method, params = message.get("method"), message.get("params")
        fields = params if isinstance(params, dict) else {}
        if method is None:
            if self._open.pop((process, OTHER[side], message["id"]), None) == "session/prompt":
                self.ending = message
            return
        if "id" in message:
            self._open[process, side, message["id"]] = printable(shorten(method))
        if side == "client":
            self.calls.append(method)
            if method == "initialize":
                self.capabilities = fields.get("clientCapabilities")
            elif method == "session/prompt":
                self.ending, self._said = None, ""
        else:
            self._said += chunk_text(fields.get("update", {}))


def _bare(text: str) -> str:
    return "".join(_STYLE.sub("", text).split())
