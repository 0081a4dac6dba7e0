"""Judges a run by what a client owes under its fault."""

from typing import Literal, TypeAlias

from acpsim._check_client.agent import REPLY
from acpsim._check_client.observation import Observation
from acpsim._fault import Fault
from acpsim._protocol.events import Cancel, Handshake, field, has
from acpsim._protocol.versions import dialect_for

Verdict: TypeAlias = Literal["pass", "fail", "warn", "skip"]

_PATHS = "If it misses a file: it runs in a scratch folder, and {here} stands for this one."


def needs_sigint(fault: Fault) -> bool:
    return fault.wire.on_cancel != "stop"


def judge_fault(fault: Fault, run: Observation, prints_reply: bool) -> tuple[Verdict, str]:
    """The verdict, and its reason as a sentence."""
    blame: Verdict = "warn" if fault.legality == "unspecified" else "fail"
    if run.violations:
        return blame, _breach(run)
    if not run.fired:
        # A held turn never ends by itself, so there a client that does not cancel is not to blame.
        trouble = None if run.interrupted else _stuck(run) or _missed_reply(run, prints_reply)
        if trouble:
            return blame, f"{trouble} That was before the fault took effect."
        return "skip", _why_unreached(fault, run)
    if trouble := _stuck(run):
        return blame, trouble
    if needs_sigint(fault):
        return "pass", f"It cancelled the turn, and {run.exit()}."
    if fault.outcome == "reply":
        if trouble := _missed_reply(run, prints_reply):
            return blame, trouble
    elif fault.outcome == "error" and fault.spawns is not None:
        if trouble := _missed_reply(run, prints_reply):
            return blame, f"It did not recover, though `spawns` leaves a healthy agent. {trouble}"
    elif run.code != 0:
        return "pass", f"It reported an error{_unshown_data(run)}."
    elif run.stop_reason is None:
        return blame, f"It exited with status 0, though {_death(run)}."
    elif run.replied and (trouble := _missed_reply(run, prints_reply)):
        # It may drop what the agent has spoilt, but its user would want to know.
        return "fail" if fault.legality == "legal" else "warn", trouble
    if run.left_agent and fault.wire.outlive_shutdown is not None:
        return blame, "It exited, and left the agent running."
    return "pass", "It printed the reply." if prints_reply and run.replied else "It carried on."


def judge_healthy(run: Observation, prints_reply: bool) -> tuple[str, str] | None:
    """What went wrong with no fault on, and advice; None if all is well."""
    if run.violations:
        return _breach(run), f"Mend that, or pass --allow {run.violations[0].rule}."
    if run.code is None:
        advice = "The command must send one prompt and exit, with no input. If it is just slow, "
        return _hang(run), advice + "raise --timeout."
    if not run.transcript.events:
        reason = f"It {run.exit()}, and never started the agent{run.last_words()}."
        return reason, f"Check that {{agent}} stands where it takes an agent's path. {_PATHS}"
    if run.code == 0 and not run.turn:
        return "It sent no prompt.", "Put {prompt} where it takes a prompt's text."
    if trouble := _missed_reply(run, prints_reply=False):
        return trouble, "The command must wait for the end of the turn, and exit with status 0."
    if trouble := _missed_reply(run, prints_reply):
        return trouble, "If it is not meant to print the reply in one piece, pass --no-reply."
    return None


def _breach(run: Observation) -> str:
    first, more = run.violations[0], len(run.violations) - 1
    rest = f" (and {more} more)" if more else ""
    return f"It broke the rule {first.rule} at event {first.event}: {first.message}{rest}."


def _hang(run: Observation) -> str:
    return f"It hung: when its time was up, {run.standstill()}."


def _stuck(run: Observation) -> str | None:
    """An end that no fault excuses."""
    code = run.code
    if code is None:
        return _hang(run)
    if code < 0 and not (run.interrupted and run.exit().endswith("SIGINT")):
        return f"It {run.exit()}{run.last_words()}."
    return None


def _missed_reply(run: Observation, prints_reply: bool) -> str | None:
    if run.code != 0:
        return f"It {run.exit()}{run.last_words()}."
    if run.stop_reason == "cancelled":
        return "It cancelled the turn, and so lost the reply."
    if not run.replied:
        return f"It exited with status 0, though {_death(run)}."
    if prints_reply and not run.printed(REPLY):
        return f'It lost or garbled the reply "{REPLY}"{run.last_words(of_stdout=True)}.'
    return None


def _death(run: Observation) -> str:
    if not run.turn:
        return "no turn took place"
    return "the turn failed" if run.turn.ended is not None else "the turn never ended"


def _unshown_data(run: Observation) -> str:
    details = field(str, run.turn and run.turn.error, "data", "details")
    return "" if run.printed(details) else ", though not the reason in its data"


def _why_unreached(fault: Fault, run: Observation) -> str:
    offered = [hello.capabilities for hello in run.sent(Handshake)] or [{}]
    if lacking := [need for need in fault.needs if not has(offered[-1], need)]:
        return f"It does not advertise {' or '.join(lacking)}."
    if needs_sigint(fault):
        if not run.sent(Cancel):
            return f"It sent no {dialect_for().write(Cancel(None))[0]} on SIGINT."
        return "It had answered the permission request before it cancelled."
    if fault.spawns is not None and not any(
        fault.applies_to(event.process) for event in run.transcript.events
    ):
        return "It did not start the agent that often."
    methods = [*fault.hooks, *filter(None, [fault.wire.answer_twice])]
    if methods and not set(methods) & set(run.transcript._traffic.by_method["client"]):
        return f"It never calls {' or '.join(methods)}."
    if fault.wire.null_results:
        return "It calls no method whose result is empty."
    if fault.wire.outlive_shutdown is not None:
        return "It kills the agent without asking it to end."
    return "The conversation never came to the fault."
