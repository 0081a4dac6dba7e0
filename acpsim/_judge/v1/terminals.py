"""A terminal's life, and its output."""

import re
from collections import defaultdict

from acpsim._judge.facts import Answer, Call, Check, Facts, items
from acpsim._protocol.validation import quote
from acpsim._rpc.messages import Json

# What stands for bytes that were no character. Each may have been a single byte.
_BROKEN = re.compile("[\ufffd\ud800-\udfff]")


class _Terminal:
    def __init__(self, name: str, creation: Call) -> None:
        self.name = name
        self.creation = creation
        self.released = self.shown = self.over = self.outlived_turn = self.release_failed = False


class Terminals(Check):
    hears_chunks = False

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._terminals: dict[tuple[str | None, str], _Terminal] = {}
        self._asked: dict[Call, _Terminal] = {}
        self._of_turn: dict[str | None, list[_Terminal]] = defaultdict(list)
        self._closed: set[str | None] = set()
        self._nameless = False  # a terminal was created whose id could not be read

    def on_call(self, call: Call) -> None:
        if not call.method.startswith("terminal/") or call.method == "terminal/create":
            return
        name = call.params.get("terminalId")
        terminal = self._find(call, name) if type(name) is str else None
        if terminal and not terminal.released:
            self._asked[call] = terminal
            terminal.released = call.method == "terminal/release"
        elif call.sound and not self.facts.gaps and not self._nameless:
            problem = f"{quote(name)} was {'released' if terminal else 'never created'}"
            self.report("terminal-not-open", call, problem, "params.terminalId")

    def on_update(self, call: Call, kind: str, update: Json) -> None:
        if kind not in ("tool_call", "tool_call_update") or self.facts.loading:
            return
        for index, content in enumerate(items(update, "content")):
            # An unknown id is let be: some agents show their own commands under one.
            if content["type"] == "terminal" and (found := self._find(call, content["terminalId"])):
                if found.released and not found.shown and not self.facts.has_holes:
                    field = f"params.update.content[{index}].terminalId"
                    problem = f"{quote(found.name)} must be added before it is released"
                    self.report("terminal-not-open", call, problem, field)
                found.shown = True

    def on_answer(self, call: Call, answer: Answer) -> None:
        terminal, result = self._asked.pop(call, None), answer.result
        if call.method == "session/prompt":
            for created in self._of_turn.pop(call.session, ()):
                created.outlived_turn = True
        elif answer.error:
            if terminal and call.method == "terminal/release":  # the agent may try again, or not
                terminal.released, terminal.release_failed = False, True
        elif call.method == "session/close":
            self._closed.add(call.session)
        elif call.method == "terminal/create" and call.side == "agent":
            self._nameless |= not result
            if result:
                created = _Terminal(result["terminalId"], call)
                self._terminals[call.session, created.name] = created
                self._of_turn[call.session].append(created)
        elif terminal and result is not None and call.sound:
            terminal.over |= call.method != "terminal/output" or bool(result.get("exitStatus"))
            if call.method == "terminal/output" and terminal.creation.sound:
                self._check_output(answer, result, terminal.creation.params.get("outputByteLimit"))

    def finish(self) -> None:
        facts = self.facts
        died = any(event.kind == "exit" and (event.data or 0) > 0 for event in facts.endings)
        # While it lives, the agent may still want a terminal in a later turn.
        has_left = any(event.kind == "exit" and event.data == 0 for event in facts.endings)
        if died or facts.gaps or facts.open_calls:
            return
        for terminal in self._terminals.values():
            if terminal.released or terminal.release_failed or not terminal.creation.sound:
                continue
            problem = f"{quote(terminal.name)} is never released"
            if terminal.creation.session in self._closed:
                self.report("terminal-leak", terminal.creation, f"{problem}; its session is closed")
            elif terminal.outlived_turn and terminal.over and has_left:
                self.report("terminal-leak", terminal.creation, f"{problem}; its command is over")
            elif terminal.outlived_turn:
                self.report("terminal-left-running", terminal.creation, problem)

    def _find(self, call: Call, name: str) -> _Terminal | None:
        return self._terminals.get((call.session, name))

    def _check_output(self, answer: Answer, result: Json, limit: int | None) -> None:
        output = result["output"]
        size = len(_BROKEN.sub("?", output).encode())
        if limit is not None and size > limit:
            problem = f"the output has {size} bytes, and outputByteLimit is {limit}"
            self.report("terminal-output-limit", answer, problem, "result.output")
        elif result["truncated"] and _BROKEN.match(output):
            problem = "the output seems to be cut inside a character"
            self.report("terminal-output-cut", answer, problem, "result.output")
