"""Judges a run by what a client owes under its fault."""

from typing import Literal, TypeAlias

import msgspec

from acpsim._check_client.observation import Observation, Usual
from acpsim._check_client.trials import Trial
from acpsim._judge.rules import Violation
from acpsim._protocol.events import Cancel, CloseSession, Prompt, TerminalState, field
from acpsim._traffic.exchanges import Turn

Verdict: TypeAlias = Literal["pass", "fail", "warn", "skip"]

CANCEL_ADVICE = "The client goes on or dies at a cancel; have it tell the agent to cancel the turn."
CRASH_ADVICE = "Nothing catches the error; catch it, print its cause, and exit with a status."


class Judgement(msgspec.Struct, frozen=True):
    """`advice` replaces the fault's own. `reach` is what would reach a fault that was skipped."""

    verdict: Verdict
    reason: str
    advice: str | None = None
    reach: str | None = None


class Judge:
    """For a command, which tells of a failure by its exit status."""

    cancelled_by = "SIGINT"

    def __init__(self, trial: Trial, run: Observation, usual: Usual) -> None:
        self.trial, self.run, self.usual = trial, run, usual
        self.fault, self.owes = trial.fault, trial.owes
        self.talk, self.output, self.turns = run.talk, run.output, run.talk.turns
        self.blame: Verdict = "warn" if trial.fault.legality == "unspecified" else "fail"

    def judge(self) -> Judgement:
        run = self.run
        if run.agent_error:
            return Judgement("skip", f"The agent could not play it: {run.agent_error}")
        if breach := self.breach():
            return Judgement(self.blame, breach)
        if run.interrupted and not [*self.talk.sent(Cancel), *self.talk.sent(CloseSession)]:
            reason = f"It did not cancel the turn on {self.cancelled_by}."
            return Judgement("fail", reason, CANCEL_ADVICE)
        if not (run.fired or (self.trial.is_second_turn and self.turns)):
            if not run.interrupted and (trouble := self.trouble()):
                return Judgement(self.blame, f"{trouble} That was before the fault took effect.")
            return self.unreached()
        found = self.outcome()
        return (self._duties() or found) if found.verdict == "pass" else found

    def violations(self) -> list[Violation]:
        found = self.talk.transcript.violations
        return [v for v in found if v.side == "client" and v.rule not in self.usual.allowed_rules]

    def breach(self) -> str | None:
        if not (found := self.violations()):
            return None
        first, rest = found[0], f" (and {len(found) - 1} more)" * (len(found) > 1)
        return f"It broke the rule {first.rule} at event {first.event}: {first.message}{rest}."

    def trouble(self) -> str | None:
        """What keeps this from being a run in which every prompt got its reply."""
        return self.stuck() or self.failed() or self.unanswered() or self.lost_reply()

    def outcome(self) -> Judgement:
        fault, run, last = self.fault, self.run, self.turns[-1] if self.turns else None
        if stuck := self.stuck():
            return Judgement(
                "warn" if self.owes.deadline and run.code is None else self.blame, stuck
            )
        if self.owes.after == "cancel" and (run.prompts == 1 or run.code in (130, -2)):
            if self.trial.is_second_turn:
                return Judgement("skip", "It exits after a cancel.")
            return self.unless_crashed(f"It cancelled the turn, and {run.exit()}.")
        recovered = bool(last and self.talk.reply_in(last) and not self.lost_reply())
        if self.trial.is_second_turn and recovered:
            return self.unless_crashed("Its second turn worked.")
        if self.owes.after == "overlap" and self.turns and not self.talk.reply_in(self.turns[0]):
            return Judgement(self.blame, "It gave up the running turn when a prompt was refused.")
        if self.owes.after == "overlap" and self.reports() and not self.lost_reply():
            return self.unless_crashed("It reported the refusal, and kept the first turn.")
        if self.owes.after == "cancel" and last and last.error and len(self.turns) == 1:
            return Judgement("warn", self._second_turn_trouble())
        if fault.outcome == "reply":
            if self.trial.is_second_turn or self.owes.after == "cancel":
                trouble = None if recovered else self._second_turn_trouble()
            else:
                trouble = self.trouble()
            return Judgement(self.blame, trouble) if trouble else self.carried_on()
        if fault.outcome == "error" and fault.spawns is not None and not recovered:
            reason = "It did not recover, though `spawns` leaves a healthy agent."
            return Judgement(self.blame, f"{reason} {self.trouble()}")
        return self._reply_or_error()

    def stuck(self) -> str | None:
        """An end that no fault excuses."""
        run = self.run
        if run.code is None:
            if self.usual.ending == "never":
                return None
            shown = ""
            if self._owes_a_reply():
                shown = " It had" + " not" * bool(self.lost_reply()) + " printed the reply."
            return f"It hung: when its time was up, {self.talk.standstill()}.{shown}"
        if run.code < 0 and not (run.interrupted and run.exit().endswith("SIGINT")):
            return f"It {run.exit()}{self.output.last_words()}."
        return None

    def failed(self) -> str | None:
        if self.run.code and self.usual.ending == "success":
            return f"It {self.run.exit()}{self.output.last_words()}."
        return None

    def unanswered(self) -> str | None:
        """A prompt that was not sent, or whose turn brought no reply."""
        ended = f"It {self.run.exit()}, though" if self.run.code is not None else "It hung, and"
        if self.turns and self.turns[-1].stop_reason == "cancelled":
            return "It cancelled the turn, and so lost the reply."
        if not self.turns or not self.talk.reply_in(self.turns[-1]):
            return f"{ended} {bad_end(self.turns)}."
        if sum(bool(self.talk.reply_in(turn)) for turn in self.turns) < self.run.prompts:
            missing = "it sent only one prompt" if len(self.turns) < 2 else "a turn had no reply"
            return f"{ended} {missing}."
        return None

    def lost_reply(self) -> str | None:
        for number, turn in enumerate(self.turns, 1):
            chunks = self.talk.reply_in(turn)
            if chunks and not self.usual.shows(self.output, chunks):
                lost = [f'"{chunk.strip()}"' for chunk in chunks if not self.output.has(chunk)]
                which = f" of turn {number}" * (len(self.turns) > 1)
                what = f", and lacks {' and '.join(lost)}" * (0 < len(lost) < len(chunks))
                end = self.last_words()
                return f'It lost or garbled the reply "{"".join(chunks)}"{which}{what}{end}.'
        return None

    def last_words(self) -> str:
        return self.output.last_words(of_stdout=True)

    def reports(self) -> bool:
        """Whether it told its user that something went wrong."""
        by_status = self.usual.ending == "success" and self.run.code
        return bool(by_status or self.usual.complaints(self.output))

    def carried_on(self) -> Judgement:
        reason = "It printed the reply." if self._owes_a_reply() else "It carried on."
        return Judgement("pass", reason)

    def _owes_a_reply(self) -> bool:
        """Whether it prints replies, and has got one."""
        return bool(self.usual.reply) and any(map(self.talk.reply_in, self.turns))

    def _second_turn_trouble(self) -> str:
        if len(self.turns) < 2:
            return f"It sent no second prompt, and {self.run.exit()}{self.output.last_words()}."
        return self.lost_reply() or f"It {self.run.exit()}, though {bad_end(self.turns)}."

    def _reply_or_error(self) -> Judgement:
        last = self.turns[-1] if self.turns else None
        if self.failed():
            details = field(str, last and last.error, "data", "details")
            but = "" if self.output.has(details) else ", though not the reason in its data"
            return self.unless_crashed(f"It reported an error{but}.")
        if not last or last.ended is None or last.error or len(self.turns) < self.run.prompts:
            if self.usual.ending != "success":
                return Judgement("skip", "Its exit status tells nothing, as no-fault shows.")
            is_whole = last and last.ended is not None and not last.error
            why = "it sent only one prompt" if is_whole else bad_end(self.turns)
            return Judgement(self.blame, f"It exited with status 0, though {why}.")
        if trouble := self.lost_reply():
            # It may drop what the agent has spoilt, but its user would want to know.
            is_owed = self.fault.legality == "legal" or self.fault.outcome == "error"
            return Judgement("fail" if is_owed or self.owes.after == "cancel" else "warn", trouble)
        return self.carried_on()

    def unless_crashed(self, reason: str) -> Judgement:
        if self.run.code and (runtime := self.output.crashed_runtime()):
            return Judgement(
                "warn", f"It died of an uncaught exception in {runtime}.", CRASH_ADVICE
            )
        return Judgement("pass", reason)

    def _duties(self) -> Judgement | None:
        """What the fault asks for beyond its outcome."""
        owes, output = self.owes, self.output
        for first, second in owes.shows_with:
            if output.has(first) and not output.has(second):
                return Judgement("warn", f'It showed "{first}", and never "{second}".')
        trouble = self._wrong_call() or self._wrong_answer()
        if shown := [text for text in owes.hides if output.has(text, on_stdout=True)]:
            trouble = f'It showed "{shown[0]}", which is no part of the reply.'
        elif owes.reports and not (self.reports() or output.words() - self.usual.words):
            trouble = f"It took the turn for a whole answer, though it ended with {owes.reports}."
        elif owes.ends_first and self.talk.outwaited_the_agent():
            trouble = "It ignored the end of the agent's stdout, and waited for its exit."
        elif owes.ends_agent and self.run.left_agent:
            trouble = "It exited, and left the agent running."
        return Judgement(self.blame, trouble) if trouble else None

    def _wrong_call(self) -> str | None:
        for call in self.talk.calls("client"):
            if call.method in self.owes.never_calls:
                return f"It went on to {call.method}."
        for load in self.talk.loads():
            if load.answer and load.answer.error and load.meaning:
                dead = load.process, load.meaning.session
                for call in self.talk.calls("client", Prompt):
                    is_dead = call.meaning and (call.process, call.meaning.session) == dead
                    if is_dead and call.index > load.index and call.answer and call.answer.error:
                        return "It prompted the session that had failed to load."
        return None

    def _wrong_answer(self) -> str | None:
        if not self.owes.answer:
            return None
        method, due = self.owes.answer
        for call in self.talk.calls("agent"):
            if not call.answer:
                continue
            state, error = call.answer.meaning, call.answer.error
            if call.method == method and due == "error" and not error:
                return f"It answered {method} with a result, where an error is due."
            if call.method == method and due == "result" and error:
                return f"It refused {method}: {field(str, error, 'message')[:100]}."
            if isinstance(state, TerminalState) and state.code and due == "result":
                return f"The command of {method} failed with status {state.code}."
        return None

    def unreached(self) -> Judgement:
        fault, talk = self.fault, self.talk
        methods = [*fault.hooks, *filter(None, [fault.wire.answer_twice])]
        is_unloaded = self.owes.after == "load" and not talk.loads()
        reach = "pass --then with a command that resumes the session" if is_unloaded else None
        if lacking := talk.lacks(fault.needs):
            reason = f"It does not advertise {' or '.join(lacking)}."
        elif self.owes.after == "cancel":
            reason = "It had answered the permission request before it cancelled."
            if not talk.sent(Cancel):
                reason = "It closed the session in place of a cancel."
        elif self.owes.after == "overlap":
            reason = "It sends no prompt during a turn."
            reach = "put {prompt2} in the command" if self.run.prompts == 1 else None
        elif fault.spawns is not None and not any(fault.applies_to(e.process) for e in talk.events):
            reason = "It did not start the agent that often."
        elif methods and not set(methods) & {call.method for call in talk.calls("client")}:
            reason = f"It never calls {' or '.join(methods)}."
        elif fault.wire.null_results:
            reason = "It calls no method whose result is empty."
        elif self.owes.ends_agent:
            reason = "It never asks the agent to end."
        else:
            reason = "The conversation never came to the fault."
        return Judgement("skip", reason, reach=reach)


def bad_end(turns: list[Turn]) -> str:
    if not turns:
        return "no turn took place"
    if turns[-1].ended is None:
        return "the turn never ended"
    return "the turn failed" if turns[-1].error else "the turn had no reply"
