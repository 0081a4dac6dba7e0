"""The answer to a prompt says that it is in the conversation. State updates tell the rest."""

from typing import Any

from acpsim._agent.request import Request
from acpsim._agent.scheduler import Signal
from acpsim._agent.steps.scope import Answered, Scope
from acpsim._agent.turns import Job
from acpsim._agent.v2 import history
from acpsim._agent.v2.activity import activities, activity_of
from acpsim._base.errors import REQUEST_CANCELLED, RpcError
from acpsim._rpc.codec import encode
from acpsim._rpc.messages import error_to_json

# What a waiting prompt is cancelled with, once the running work has taken it in.
TAKEN = object()


def admit(request: Request) -> None:
    _answer_a_retry(request)
    activity = activity_of(request)
    activity.prompted.set()
    activity.prompted = Signal()


def begin(request: Request) -> None:
    if activity_of(request).worker is not request:
        _answer_a_retry(request)  # the first attempt may have been waiting too
        insert(request)
        begin_work(request)


def insert(request: Request) -> None:
    """Add the prompt to the conversation, answer it, and echo it."""
    connection, session = request.connection, request.session
    named = {"messageId": Scope(request).message_id("user")}
    update = {"sessionUpdate": "user_message", **named, "content": request.params["prompt"]}
    message, keyed = request.version.update_message(session.id, update), {}
    if key := request.params.get(history.KEY):
        activity_of(request).keys[key] = named["messageId"]
        keyed = {history.KEY: key}
    if connection.options.load_session and connection.output.exit_code is None:
        connection.store.remember(session, encode(message | keyed))
    connection.answer(request.call, named)
    connection.peer.write(encode(message))


def begin_work(request: Request) -> None:
    activity = activity_of(request)
    if request.queued_for is None:
        request.connection.turns.join(request, request.session.id)
    activity.worker = request
    activity.report("running")


def end(request: Request, answer: Any) -> None:
    session = request.known_session
    activity = activities(request).get(session.id) if session else None
    if activity and activity.worker is request:
        activity.worker = None
        if isinstance(answer, RpcError):
            answer = {"stopReason": "error", "error": error_to_json(answer)}
        activity.report("idle", **answer)
    elif isinstance(answer, RpcError):
        request.call.fail(answer)
    elif request.cancelled_with is None:
        request.connection.answer(request.call, answer)
    elif answer is not TAKEN:
        request.call.fail(RpcError(REQUEST_CANCELLED, "Request cancelled"))


def is_waiting(job: Job) -> bool:
    """Whether a job in a session's queue is a prompt that is not in the conversation yet."""
    return isinstance(job, Request) and job.method.role == "prompt" and not job.in_turn


def _answer_a_retry(request: Request) -> None:
    if first := activity_of(request).keys.get(request.params.get(history.KEY)):
        raise Answered({"messageId": first})
