"""The prompts of a session take turns, and a cancel ends the one whose turn it is."""

from typing import Any

from acpsim._agent.context import Context
from acpsim._agent.link import Link
from acpsim._agent.scheduler import Signal, Work, forever

CANCELLED = {"stopReason": "cancelled"}


def join_queue(context: Context, session_id: str) -> Signal:
    """Only a prompt that does not end at once needs a place. The signal says it is its turn."""
    context.link.turns.setdefault(session_id, []).append(context)
    context.queued_for, context.may_begin = session_id, Signal()
    return context.may_begin


def leave_queue(context: Context, session_id: str) -> None:
    queue = context.link.turns[session_id]
    queue.remove(context)
    if not queue:
        del context.link.turns[session_id]
    elif queue[0].may_begin:
        queue[0].may_begin.set()


def cancel_turns(link: Link, session_id: str, *, waiting_too: bool = False) -> None:
    if queue := link.turns.get(session_id):
        for context in list(queue) if waiting_too else [queue[0]]:
            cancel(context, CANCELLED)


def cancel(context: Context, answer: Any) -> None:
    """Stop the steps for a call, which then gets this answer."""
    if context.fiber and context.cancelled_with is None:
        context.cancelled_with = answer
        context.fiber.cancel()


def answer_to_cancel(context: Context) -> Work[Any]:
    """The answer that a cancelled call gets, unless a fault has other ideas."""
    mischief = context.link.mischief
    style = mischief.wire.on_cancel if context.cancelled_with is CANCELLED else "stop"
    if style == "stop" or (style == "hold" and not context.permissions):
        return context.cancelled_with
    mischief.took_effect("on_cancel")
    if style == "ignore":
        yield from forever()
    if style == "end_turn":
        return {"stopReason": "end_turn"}
    yield from context.permissions
    return context.cancelled_with
