"""Judges a run of a long-lived client by its screen."""

from acpsim._check_client.verdict import Judge, Judgement, bad_end


class TerminalJudge(Judge):
    """For a long-lived client: the reply or the error must show, and a next prompt go out."""

    cancelled_by = "the cancel keys"

    def judge(self) -> Judgement:
        if self.talk.open_permissions() and not self.run.can_approve and not self.run.interrupted:
            return Judgement("skip", "It waits for approval.", reach="pass --approve-keys")
        return super().judge()

    def outcome(self) -> Judgement:
        turns, must_reply = self.turns, self.fault.outcome == "reply"
        if self.run.code is not None:
            if must_reply or self.run.code <= 0:
                return Judgement(self.blame, self.stuck() or "")
            return self.unless_crashed(f"It {self.run.exit()}.")
        if must_reply and self.owes.after == "prompt" and not self.trial.is_second_turn:
            trouble = self.trouble()
            return Judgement(self.blame, trouble) if trouble else self.carried_on()
        has_failed = not turns or turns[0].error or (turns[0].ended is None)
        if has_failed and self.owes.after != "cancel" and not self.reports():
            reason = f"The screen shows no error, though {bad_end(turns[:1])}."
            return Judgement(self.blame, reason)
        is_over = not turns or self.talk.agent_is_gone() or self.owes.after == "overlap"
        if len(turns) == 1 and not is_over:
            return Judgement("warn" if self.owes.deadline else self.blame, self._unsent())
        if self._is_deaf():
            reason = "It hung: the screen shows neither the last reply nor an error."
            return Judgement(self.blame, reason)
        if trouble := self.lost_reply():
            return Judgement("fail" if self.fault.legality == "legal" else "warn", trouble)
        if self.trial.is_second_turn and turns[1:] and not self.talk.reply_in(turns[-1]):
            return Judgement("fail", f"Its second prompt went out, but {bad_end(turns)}.")
        return Judgement("pass", "It showed an error.") if has_failed else self.carried_on()

    def stuck(self) -> str | None:
        run = self.run
        return None if run.code is None else f"It {run.exit()}{self.output.last_words()}."

    def unanswered(self) -> str | None:
        if not self.turns or (len(self.turns) == 1 and self.talk.reply_in(self.turns[0])):
            return self.lost_reply() or self._unsent()
        if not all(map(self.talk.reply_in, self.turns)):
            return f"It hung: when its time was up, {self.talk.standstill()}."
        return None

    def last_words(self) -> str:
        return ""

    def carried_on(self) -> Judgement:
        return Judgement("pass", "It carried on, and a next prompt went out.")

    def _is_deaf(self) -> bool:
        """A client whose reader has died may still send prompts."""
        reply = self.usual.reply and self.turns and self.talk.reply_in(self.turns[-1])
        return bool(reply and not any(map(self.output.has, reply)) and not self.reports())

    def _unsent(self) -> str:
        which = "next" if self.turns else "first"
        return f"It hung: its {which} prompt did not go out, and {self.talk.standstill()}."
