"""Plays steps. Each step is the function of the same name in the version's table."""

from collections.abc import Iterable
from typing import Any

from acpsim._agent.options import Situation
from acpsim._agent.request import NoSession, Request
from acpsim._agent.scheduler import Work, forever
from acpsim._agent.steps.scope import Answered, Scope, StepFailed, text_content
from acpsim._agent.turns import CANCELLED
from acpsim._base.errors import INTERNAL_ERROR, RpcError
from acpsim.steps import Step

_WITH_RESULT = ("ask", "read_file", "write_file", "run", "elicit", "request", "take_prompt")


def play(scope: Scope, steps: Iterable[Step]) -> Work[Any]:
    """Gives the last step's result, which is an RpcError if that was a call and it failed."""
    request = scope.request
    output = request.connection.output
    result = None
    for step in steps:
        if output.exit_code is not None:
            yield from forever()
        try:
            result = yield from request.version.steps[step.name](scope, **step.args)
        except NoSession as error:
            result = scope.error = RpcError(INTERNAL_ERROR, str(error))
            yield from _report_failure(scope, step, scope.error)
        except StepFailed as failure:
            result = scope.error = failure.error
            if scope.tool:
                raise
            # The failures of these two are there on the wire.
            if step.name not in ("request", "ask") and not failure.shown:
                yield from _report_failure(scope, step, failure.error)
        else:
            if step.name in _WITH_RESULT:
                scope.result, scope.error = result, None
    return result


def react(scope: Scope, situation: Situation, steps: tuple[Step, ...] | None = None) -> Work[Any]:
    """Play the agent's reaction to a situation, or `steps` in its place. None sets off another."""
    if steps is None:
        steps = (scope.reactions or {}).get(situation, ())
        scope = scope.branch(fills=True, fills_payloads=True)
    return play(scope.branch(reactions=None, tool=None), steps)


def answer_to_cancel(request: Request) -> Work[Any]:
    """The answer that a cancelled call gets. For a turn, faults and a reaction may come first."""
    if request.cancelled_with is CANCELLED:
        steps = request.connection.faults.wrap("on_cancel", lambda asking: [])
        try:
            yield from play(Scope(request), steps(bool(request.permissions)))
            if request.in_turn:
                reactions = request.connection.behaviour.reactions
                yield from react(Scope(request, reactions=reactions), "cancel")
        except Answered as instead:
            return instead.answer
    return request.cancelled_with


def _report_failure(scope: Scope, step: Step, error: RpcError) -> Work[None]:
    """A step outside any tool call fails one of its own, so that the client is told why."""
    if not scope.request.has_session:
        return scope.request.connection.output.write_stderr(
            f"acpsim: {step.name}: {error.message}\n"
        )
    call = {"toolCallId": scope.new_call_id(), "title": step.name, "status": "failed"}
    content = [text_content(error.message)]
    scope.update(scope.request.version.tool_call({**call, "content": content}, first=True))
    return scope.flushed()
