"""Judges a run by what a client owes under its fault."""

from typing import Literal, TypeAlias

from acpsim._check_client.agent import REPLY
from acpsim._check_client.story import Story
from acpsim._fault import Fault
from acpsim._protocol.v1.capabilities import has

Verdict: TypeAlias = Literal["pass", "fail", "warn", "skip"]

_PATHS = "If it misses a file: it runs in a scratch folder, and {here} stands for this one."


def needs_sigint(fault: Fault) -> bool:
    return fault.wire.on_cancel != "stop"


def judge_fault(fault: Fault, story: Story, prints_reply: bool) -> tuple[Verdict, str]:
    """The verdict, and its reason as a sentence."""
    run = story.run
    blame: Verdict = "warn" if fault.legality == "unspecified" else "fail"
    if story.violations:
        return blame, _breach(story)
    if not run.fired:
        # A held turn never ends by itself, so there a client that does not cancel is not to blame.
        trouble = None if run.interrupted else _stuck(story) or _missed_reply(story, prints_reply)
        if trouble:
            return blame, f"{trouble} That was before the fault took effect."
        return "skip", _why_unreached(fault, story)
    if trouble := _stuck(story):
        return blame, trouble
    if needs_sigint(fault):
        return "pass", f"It cancelled the turn, and {story.exit()}."
    if fault.outcome == "reply":
        if trouble := _missed_reply(story, prints_reply):
            return blame, trouble
    elif fault.outcome == "error" and fault.spawns is not None:
        if trouble := _missed_reply(story, prints_reply):
            return blame, f"It did not recover, though `spawns` leaves a healthy agent. {trouble}"
    elif run.code != 0:
        return "pass", f"It reported an error{_unshown_data(story)}."
    elif story.stop_reason is None:
        return blame, f"It exited with status 0, though {_death(story)}."
    elif story.replied and (trouble := _missed_reply(story, prints_reply)):
        # It may drop what the agent has spoilt, but its user would want to know.
        return "fail" if fault.legality == "legal" else "warn", trouble
    if run.left_agent and fault.wire.outlive_shutdown is not None:
        return blame, "It exited, and left the agent running."
    return "pass", "It printed the reply." if prints_reply and story.replied else "It carried on."


def judge_healthy(story: Story, prints_reply: bool) -> tuple[str, str] | None:
    """What went wrong with no fault on, and advice; None if all is well."""
    run = story.run
    if story.violations:
        return _breach(story), f"Mend that, or pass --allow {story.violations[0].rule}."
    if run.code is None:
        advice = "The command must send one prompt and exit, with no input. If it is just slow, "
        return _hang(story), advice + "raise --timeout."
    if not run.transcript.events:
        reason = f"It {story.exit()}, and never started the agent{story.last_words()}."
        return reason, f"Check that {{agent}} stands where it takes an agent's path. {_PATHS}"
    if run.code == 0 and "session/prompt" not in story.calls:
        return "It sent no prompt.", "Put {prompt} where it takes a prompt's text."
    if trouble := _missed_reply(story, prints_reply=False):
        return trouble, "The command must wait for the end of the turn, and exit with status 0."
    if trouble := _missed_reply(story, prints_reply):
        return trouble, "If it is not meant to print the reply in one piece, pass --no-reply."
    return None


def _breach(story: Story) -> str:
    first, more = story.violations[0], len(story.violations) - 1
    rest = f" (and {more} more)" if more else ""
    return f"It broke the rule {first.rule} at event {first.event}: {first.message}{rest}."


def _hang(story: Story) -> str:
    return f"It hung: when its time was up, {story.standstill()}."


def _stuck(story: Story) -> str | None:
    """An end that no fault excuses."""
    code = story.run.code
    if code is None:
        return _hang(story)
    if code < 0 and not (story.run.interrupted and story.exit().endswith("SIGINT")):
        return f"It {story.exit()}{story.last_words()}."
    return None


def _missed_reply(story: Story, prints_reply: bool) -> str | None:
    if story.run.code != 0:
        return f"It {story.exit()}{story.last_words()}."
    if story.stop_reason == "cancelled":
        return "It cancelled the turn, and so lost the reply."
    if not story.replied:
        return f"It exited with status 0, though {_death(story)}."
    if prints_reply and not story.printed(REPLY):
        return f'It lost or garbled the reply "{REPLY}"{story.last_words(of_stdout=True)}.'
    return None


def _death(story: Story) -> str:
    if "session/prompt" not in story.calls:
        return "no turn took place"
    return "the turn failed" if story.ending else "the turn never ended"


def _unshown_data(story: Story) -> str:
    data = (story.ending or {}).get("error", {}).get("data")
    details = data.get("details") if isinstance(data, dict) else None
    hidden = isinstance(details, str) and not story.printed(details)
    return ", though not the reason in its data" * hidden


def _why_unreached(fault: Fault, story: Story) -> str:
    if lacking := [need for need in fault.needs if not has(story.capabilities, need)]:
        return f"It does not advertise {' or '.join(lacking)}."
    if needs_sigint(fault):
        if "session/cancel" not in story.calls:
            return "It sent no session/cancel on SIGINT."
        return "It had answered the permission request before it cancelled."
    if fault.spawns is not None and not any(
        fault.applies_to(event.process) for event in story.run.transcript.events
    ):
        return "It did not start the agent that often."
    methods = [*fault.hooks, *filter(None, [fault.wire.answer_twice])]
    if methods and not set(methods) & set(story.calls):
        return f"It never calls {' or '.join(methods)}."
    if fault.wire.null_results:
        return "It calls no method whose result is empty."
    if fault.wire.outlive_shutdown is not None:
        return "It kills the agent without asking it to end."
    return "The conversation never came to the fault."
