"""Judges the run with no fault, and learns from it what the other runs can be held to."""

from msgspec.structs import replace

from acpsim._check_client.observation import Usual
from acpsim._check_client.verdict import Judge, Judgement

_PATHS = "If it misses a file: it runs in a scratch folder, and {here} stands for this one."
_SET_UP = "If it needs modes, models or a log-in to start, give them with --script."


def judge_healthy(judge: Judge, *, in_terminal: bool) -> tuple[Judgement | None, Usual | None]:
    """What went wrong, and what is usual; that is None if no fault can be tried on this client."""
    run, talk, output = judge.run, judge.talk, judge.output
    replies = [reply for turn in judge.turns if (reply := talk.reply_in(turn))]
    if run.agent_error or len(replies) < run.prompts:
        return _why_unfit(judge, in_terminal=in_terminal), None

    problems: list[tuple[str, str]] = []
    usual = replace(judge.usual, words=frozenset(output.words()))
    if breach := judge.breach():
        problems.append((breach, f"Fix that; see {judge.violations()[0].spec}."))
        rules = {violation.rule for violation in judge.violations()}
        usual = replace(usual, allowed_rules=usual.allowed_rules | rules)
    if judge.lost_reply() and all(output.has(*reply) for reply in replies):
        usual = replace(usual, reply="pieces")
    elif lost := judge.lost_reply():
        problems.append((lost, _why_lost(judge, replies)))
        usual = replace(usual, reply=None)
    if trouble := judge.stuck() or judge.failed():
        advice = "The command must exit with status 0 once its turns are over."
        if in_terminal or (run.code or 0) < 0:
            advice = "With --terminal the client must stay open." if in_terminal else advice
            return Judgement("fail", trouble, advice), None
        problems.append((trouble, advice + " For a TUI, pass --terminal." * (run.code is None)))
        usual = replace(usual, ending="never" if run.code is None else "failure")
    reasons, advices = (" ".join(problem[part] for problem in problems) for part in (0, 1))
    return (Judgement("fail", reasons, advices) if problems else None), usual


def _why_lost(judge: Judge, replies: list[tuple[str, ...]]) -> str:
    shown = [[judge.output.has(chunk) for chunk in reply] for reply in replies]
    if not any(map(any, shown)):
        return (
            "No chunk of the reply was printed; print the text of each message chunk. Only a "
            "command that is not meant to print it should pass --no-reply."
        )
    if all(shown[0]):
        return "The state of the first turn outlasts it; read the updates of each turn anew."
    return "A chunk is dropped or replaces the one before; append each, in order, as UTF-8."


def _why_unfit(judge: Judge, *, in_terminal: bool) -> Judgement:
    run, talk = judge.run, judge.talk
    if run.agent_error:
        return Judgement("fail", f"The agent failed: {run.agent_error}", "Check --script.")
    reason = judge.breach() or judge.trouble() or ""
    if len(talk.events) <= talk.since:
        if run.code is not None:
            reason = f"It {run.exit()}, and never started the agent{run.output.last_words()}."
        advice = f"Check that {{agent}} stands where it takes an agent's path. {_PATHS}"
    elif in_terminal:
        advice = "Look at the screen in the output, and give --start-keys or --send-keys."
    elif run.code is None:
        advice = (
            "The command must send its prompt and exit, with no input. For a TUI, pass "
            "--terminal. If it is just slow, raise --timeout."
        )
    elif judge.turns:
        advice = "The command must send each prompt, and wait for the end of its turn."
    elif run.code == 0:
        reason, advice = "It sent no prompt.", "Put {prompt} where it takes a prompt's text."
    else:
        advice = _SET_UP
    return Judgement("fail", reason, advice)
