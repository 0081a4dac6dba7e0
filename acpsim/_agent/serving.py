"""Serves one call from the client: hooks before, the method, the answer, hooks after."""

from __future__ import annotations

from functools import partial
from types import GeneratorType
from typing import TYPE_CHECKING, Any

from acpsim._agent import acp, offers, turns
from acpsim._agent.context import Answered, Context, Scope
from acpsim._agent.functions import call_user_method, play_answer
from acpsim._agent.hooks import DueHooks
from acpsim._agent.link import Link
from acpsim._agent.prompts import begin_turn, choose_answer
from acpsim._agent.scheduler import Cancelled, Work
from acpsim._base.errors import METHOD_NOT_FOUND, REQUEST_CANCELLED, RpcError, shorten
from acpsim._protocol.v1.capabilities import OPENS_SESSION
from acpsim._protocol.v1.methods import accept_params, session_of
from acpsim._rpc.codec import encode
from acpsim._rpc.messages import Json
from acpsim._rpc.peer import Call

if TYPE_CHECKING:
    from acpsim._agent.replay.player import Replay

_SERVED = {*acp.HANDLERS, "session/prompt"}
_END_TURN = {"stopReason": "end_turn"}


def serve(link: Link, replay: Replay | None, call: Call) -> None:
    context = Context(link, call, call.params)
    if (fiber := link.scheduler.start(_serve(context, replay))) and call.open:
        context.fiber = fiber
        is_turn = call.method == "session/prompt" and not replay
        if is_turn and context.known_session and context.queued_for is None:
            turns.join_queue(context, context.known_session.id)
        cancelled = RpcError(REQUEST_CANCELLED, "Request cancelled")
        call.on_cancel = call.on_cancel or partial(turns.cancel, context, cancelled)


def _serve(context: Context, replay: Replay | None) -> Work[None]:
    link, call = context.link, context.call
    shared, method = link.shared, call.method
    hooks = claim = None
    answer: Any
    try:
        claim = replay.claim(context) if replay else None
        supplied = claim or method in shared.methods or method not in _SERVED
        params = _admit_supplied(context, bool(claim)) if supplied else acp.admit(context)
        if method == "session/prompt":
            if link.turns and (session := context.known_session) and session.id in link.turns:
                yield turns.join_queue(context, session.id)
            begin_turn(context, params.get("prompt", []))
        elif method == "initialize":
            link.capabilities = params.get("clientCapabilities") or {}
        if shared.hooks or link.mischief.faults:
            hooks = DueHooks(context)
            yield from hooks.play("before")
        if not supplied and method == "session/prompt":
            yield from play_answer(Scope(context), choose_answer(context))
            answer = _END_TURN
        elif not supplied:
            if type(answer := acp.HANDLERS[method](context)) is GeneratorType:
                answer = yield from answer
        elif claim:
            answer = yield from claim.recorded_answer()
        else:  # a method that only a hook defines answers with that hook's result alone
            answer = yield from call_user_method(context, shared.methods.get(method))
    except Answered as early:
        answer = early.answer
    except RpcError as error:
        answer = error
    except Cancelled:
        answer = yield from turns.answer_to_cancel(context)

    context.fiber = None
    if failed := isinstance(answer, RpcError):
        call.fail(answer)
    elif hooks or supplied:
        _answer_with_care(context, hooks.merge_into(answer) if hooks else answer)
    else:
        call.answer(answer)
    if claim:
        claim.answered.set()
    if context.queued_for is not None:
        turns.leave_queue(context, context.queued_for)
    if link.options.commands and method in OPENS_SESSION and not failed and context.known_session:
        Scope(context).update(offers.commands(link.options))
    if hooks and not failed:
        yield from hooks.play("after")


def _admit_supplied(context: Context, recorded: bool) -> Json:
    """Admit a call that the user or a recording answers. Gives what is valid of its params."""
    link, method, params = context.link, context.call.method, context.params
    if not recorded and method not in link.shared.methods and method not in link.shared.hooks:
        raise RpcError(METHOD_NOT_FOUND, f"Method not found: {shorten(method)}")
    acp.require_login(context)
    if (named := session_of(params)) is not None and not context.known_session:
        context.known_session = acp.find_session(link, named, str(params.get("cwd", "/")))
    try:
        return accept_params(method, params)
    except RpcError:
        return {}


def _answer_with_care(context: Context, result: Any) -> None:
    link, call = context.link, context.call
    _adopt(context, result)
    wire = link.mischief.wire
    if wire.null_results and result == {} and call.open:
        link.mischief.took_effect("null_results")
        result = None
    call.answer(result)
    if wire.answer_twice == call.method and call.is_request:
        link.mischief.took_effect("answer_twice")
        link.output.send(encode({"jsonrpc": "2.0", "id": call.id, "result": result}))


def _adopt(context: Context, result: Any) -> None:
    """Take in what a user's method or hook has granted: a log-in, or a session."""
    link, method = context.link, context.call.method
    params = context.params if isinstance(context.params, dict) else {}
    link.authenticated |= method == "authenticate"
    session_id = session_of(result) or (session_of(params) if method in OPENS_SESSION else None)
    if session_id is not None and session_id not in link.sessions:
        known = context.known_session
        cwd = params.get("cwd") or (known.cwd if known else "/")
        if not known or known.id != session_id:
            context.known_session = known = acp.find_session(link, session_id, str(cwd))
        acp.open_session(link, known)
