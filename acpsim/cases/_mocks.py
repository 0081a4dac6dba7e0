"""A case's `exec`: answers terminals and stand-ins, and finds the commands that went round it."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from acpsim._base.errors import shorten
from acpsim._base.match import explain_miss
from acpsim._host.commands import NOT_FOUND
from acpsim._host.contract import ExecCall, ExecOptions, ExecResult
from acpsim._host.local import local_host
from acpsim._transcript.transcript import Transcript
from acpsim.cases._calls import StandInCall, ToolCall
from acpsim.cases._case import Mock
from acpsim.cases._run import Run
from acpsim.cases._shell import (
    command_line,
    innermost_commands,
    outermost_commands,
    same_command,
    unwrapped,
)

_PROGRAM = r"\w[\w.+-]{0,99}"


class Mocks:
    """With `run_others`, the commands that no rule answers really run, with `env` added.

    Stand-ins are answered once `transcript` is set. Until then, the agent is only starting up.
    """

    def __init__(self, rules: Sequence[Mock], *, run_others: bool) -> None:
        self.programs = {name for rule in rules for name in _programs(rule)}
        self.env: dict[str, str] = {}
        self.transcript: Transcript | None = None
        self.stand_in_calls: list[StandInCall] = []
        self._unmatched: list[str] = []
        self._rules = rules
        self._run_others = run_others
        self._uses: Counter[Mock] = Counter()

    async def answer_terminal(self, call: ExecCall) -> ExecResult:
        if self._run_others and not self._rule_for_line(command_line(call.argv)):
            options = call.options or ExecOptions()
            env = {**(options.env or {}), **self.env}
            return await local_host().exec(call.argv, cwd=options.cwd, env=env)
        return self._answer(command_line(call.argv))

    def answer_fake_agent(self, argv: list[str]) -> tuple[str, int]:
        """For a command that it plays as its own."""
        result = self._answer(command_line(argv))
        return result.stdout + result.stderr, result.code

    def answer_stand_in(self, argv: list[str]) -> ExecResult | None:
        """None lets the real program run."""
        line = shlex.join(argv)
        if self.transcript is None or unwrapped(line) != line:  # the latter is the agent's shell
            return None
        rule = self._rule_for(argv)
        result = self._outcome(rule) if rule else None if self._run_others else _not_found(line)
        at = len(self.transcript.events)
        self.stand_in_calls.append(StandInCall(at, argv, rule, result.code if result else None))
        return result

    def unanswered(self, run: Run, *, broke_off: bool) -> Iterator[str]:
        """Agents also start programs for themselves, which matters only if the run broke off."""
        in_tools = (each for call in run.calls for each in call.stand_in_calls)
        missed = (c for c in (self.stand_in_calls if broke_off else in_tools) if c.rule is None)
        for line in (*self._unmatched, *(shlex.join(c.argv) for c in missed if c.code)):
            why = explain_miss((rule.matches or rule.when or "" for rule in self._rules), line)
            yield f"exec has no answer to {shorten(line, 200)!r}, so it got 127; {why}"

    def bypassed(self, run: Run) -> Iterator[str]:
        for call, line in run.own_commands:
            if why := next(self._bypasses(call, line), None):
                yield (
                    f"exec: the agent ran {shorten(line, 200)!r} by itself, and the mock did not "
                    f"answer, so the real command may have run: {why}"
                )

    def _bypasses(self, call: ToolCall, line: str) -> Iterator[str]:
        answered = {each.rule for each in call.stand_in_calls}
        commands = [argv for argv in outermost_commands(line) if argv[0] in self.programs]
        commands += innermost_commands(line)
        due = [(argv[0], rule) for argv in commands if (rule := self._rule_for(argv))]
        for program, rule in due:
            if "/" in program:
                yield f"a stand-in cannot take the place of a path such as {program}"
            elif rule not in answered and program not in self.programs:
                yield f"{program} has no stand-in; begin the rule with the program's name"
            elif not answered:  # else the shell finds stand-ins, and has skipped this command
                yield (
                    f"the stand-in for {program} was not called; the agent may set its own PATH, "
                    "or run in a sandbox or on another machine"
                )
        if not due and (rule := self._rule_for_line(line)) and rule not in answered:
            yield "a stand-in sees one program, with its arguments expanded; write a rule for each"

    def _answer(self, line: str) -> ExecResult:
        if rule := self._rule_for_line(line):
            return self._outcome(rule)
        self._unmatched.append(line)
        return _not_found(line)

    def _rule_for_line(self, line: str) -> Mock | None:
        return next((rule for rule in self._rules if _fits(rule, line)), None)

    def _rule_for(self, argv: list[str]) -> Mock | None:
        """The rule for one program, whatever a `when` has around it, such as `cd a &&`."""
        for words in (argv, [argv[0].rpartition("/")[2], *argv[1:]]):
            for rule in self._rules:
                if _fits(rule, shlex.join(words)) or outermost_commands(rule.when or "") == [words]:
                    return rule
        return None

    def _outcome(self, rule: Mock) -> ExecResult:
        outcomes = rule.sequence or (rule,)
        outcome = outcomes[min(self._uses[rule], len(outcomes) - 1)]
        self._uses[rule] += 1
        return ExecResult(outcome.code, outcome.stdout or "", outcome.stderr or "")


def _fits(rule: Mock, line: str) -> bool:
    if rule.matches:
        return any(map(rule.matches.search, (line, unwrapped(line))))
    return same_command(rule.when or "", line)


def _not_found(line: str) -> ExecResult:
    return ExecResult(NOT_FOUND, stderr=f"{shorten(line, 200)}: command not found\n")


def _programs(rule: Mock) -> list[str]:
    """Of a pattern, they are the words that its alternatives begin with: `^(npm|yarn) test`."""
    if rule.matches is None:
        names = [argv[0] for argv in outermost_commands(rule.when or "")]
    else:
        pattern = re.sub(r"\\[bA]|\^|\(\?[a-z]+\)|(?<=\()\?:|\\(?=-)", "", rule.matches.pattern)
        pattern = re.sub(r"(?<=[^|(])\([^()]*\)", " ", pattern)
        names = re.findall(r"(?:^|\|)\(*([\w-]+)", pattern)
    return [name for name in names if re.fullmatch(_PROGRAM, name)]
