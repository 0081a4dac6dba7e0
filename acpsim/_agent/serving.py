"""Serves one call from the client: hooks before, the method, the answer, hooks after."""

from __future__ import annotations

from functools import partial
from types import GeneratorType
from typing import TYPE_CHECKING, Any

import msgspec

from acpsim._agent import acp, offers, turns
from acpsim._agent.context import Answered, Context, Scope
from acpsim._agent.functions import call_user_method, play_answer
from acpsim._agent.link import Link
from acpsim._agent.mischief import ReadyFault
from acpsim._agent.prompts import begin_turn
from acpsim._agent.scheduler import Cancelled, Work
from acpsim._agent.script import Hook
from acpsim._errors import METHOD_NOT_FOUND, REQUEST_CANCELLED, RpcError, shorten
from acpsim._protocol.capabilities import OPENS_SESSION, has
from acpsim._protocol.methods import accept_params
from acpsim._rpc.codec import encode
from acpsim._rpc.peer import Call

if TYPE_CHECKING:
    from acpsim._agent.replay import Replay


class _DueHook(msgspec.Struct):
    """A hook that applies to this call: the user's, or a fault's. `key` counts its sequences."""

    hook: Hook
    key: str
    fault: ReadyFault | None


def serve(link: Link, replay: Replay | None, call: Call) -> None:
    context = Context(link, call)
    fiber = link.scheduler.start(_serve(context, replay))
    if call.open:
        context.fiber = fiber
        cancelled = RpcError(REQUEST_CANCELLED, "Request cancelled")
        call.on_cancel = call.on_cancel or partial(turns.cancel, context, cancelled)


def _serve(context: Context, replay: Replay | None) -> Work[None]:
    link, method = context.link, context.call.method
    hooks: list[_DueHook] = []
    claim = None
    try:
        claim = replay.claim(context) if replay else None
        _admit(context, recorded=claim is not None)
        if method == "session/prompt" and (session := context.known_session):
            if not claim and (busy := turns.join_queue(context, session.id)):
                yield busy
            begin_turn(context)
        if link.shared.hooks or link.mischief.faults:
            hooks = _due_hooks(context)
            yield from _play_hooks(context, hooks, "before")
        if claim:
            answer = yield from claim.recorded_answer()
        elif function := link.shared.methods.get(method):
            answer = yield from call_user_method(context, function)
        elif type(answer := acp.HANDLERS.get(method, _nothing)(context)) is GeneratorType:
            answer = yield from answer
    except Answered as early:
        answer = early.answer
    except RpcError as error:
        answer = error
    except Cancelled:
        answer = yield from turns.answer_to_cancel(context)
    context.fiber = None
    _respond(context, hooks, answer)
    if claim:
        claim.answered.set()
    if context.queued_for is not None:
        turns.leave_queue(context, context.queued_for)
    if not isinstance(answer, RpcError):
        if method in OPENS_SESSION and link.options.commands and context.known_session:
            Scope(context).update(offers.commands(link.options))
        if hooks:
            yield from _play_hooks(context, hooks, "after")


def _admit(context: Context, *, recorded: bool) -> None:
    link, method, params = context.link, context.call.method, context.params
    supplied = recorded or method in link.shared.methods
    if method in acp.HANDLERS and not supplied:
        acp.admit(context)
    elif not supplied and method not in link.shared.hooks:
        raise RpcError(METHOD_NOT_FOUND, f"Method not found: {shorten(method)}")
    if (
        isinstance(params, dict)
        and isinstance(params.get("sessionId"), str)
        and not context.has_session
    ):
        context.known_session = link.sessions.get(params["sessionId"])
    if method == "initialize":
        link.capabilities = _valid_params(context, supplied).get("clientCapabilities") or {}
    elif method == "session/prompt":
        context.blocks = _valid_params(context, supplied).get("prompt", [])
        context.text = "\n".join([b["text"] for b in context.blocks if b["type"] == "text"])


def _valid_params(context: Context, unchecked: bool) -> Any:
    """The params that the agent can rely on, even where a user's method takes any."""
    if not unchecked:
        return context.params
    try:
        return accept_params(context.call.method, context.params)
    except RpcError:
        return {}


def _nothing(context: Context) -> Any:
    """A method that only a hook defines answers with that hook's `result`."""
    return {}


def _due_hooks(context: Context) -> list[_DueHook]:
    link, method = context.link, context.call.method
    sources = [
        (ready.hooks, f"faults/{ready.fault.name}/{method}", ready)
        for ready in link.mischief.faults
        if method in ready.hooks and all(has(link.capabilities, need) for need in ready.fault.needs)
    ]
    return [
        _DueHook(link.shared.next_of(hooks[method], key), key, fault)
        for hooks, key, fault in (*sources, (link.shared.hooks, f"hooks/{method}", None))
        if method in hooks
    ]


def _play_hooks(context: Context, hooks: list[_DueHook], when: str) -> Work[None]:
    link = context.link
    for due in hooks:
        answer = link.shared.next_of(getattr(due.hook, when), f"{due.key}/{when}")
        if answer:
            _note_fired(link, due)
            try:
                # What a fault says is no part of the conversation, and a load does not repeat it.
                yield from play_answer(Scope(context, remembers=due.fault is None), answer)
            except Answered:
                if when == "before":
                    raise


def _note_fired(link: Link, due: _DueHook) -> None:
    if due.fault and not due.fault.settings and link.output.exit_code is None:
        link.mischief.fire(due.fault)


def _respond(context: Context, hooks: list[_DueHook], answer: Any) -> None:
    link, call = context.link, context.call
    if isinstance(answer, RpcError):
        call.fail(answer)
        return
    for due in hooks:
        if extra := link.shared.next_of(due.hook.result, f"{due.key}/result"):
            _note_fired(link, due)
            answer = _merged(answer, extra)
    if hooks or link.shared.replay or call.method in link.shared.methods:
        _adopt(context, answer)
    wire = link.mischief.wire
    if wire.null_results and answer == {} and call.open:
        link.mischief.took_effect("null_results")
        answer = None
    call.answer(answer)
    if wire.answer_twice == call.method and call.is_request:
        link.mischief.took_effect("answer_twice")
        link.output.send(encode({"jsonrpc": "2.0", "id": call.id, "result": answer}))


def _merged(base: Any, extra: Any) -> Any:
    if not isinstance(base, dict) or not isinstance(extra, dict):
        return extra
    return base | {key: _merged(base.get(key), value) for key, value in extra.items()}


def _adopt(context: Context, result: Any) -> None:
    """Take in what a user's method or hook has granted: a log-in, or a session."""
    link, method = context.link, context.call.method
    params = context.params if isinstance(context.params, dict) else {}
    link.authenticated |= method == "authenticate"
    named = result.get("sessionId") if isinstance(result, dict) else None
    session_id = named or (params.get("sessionId") if method in OPENS_SESSION else None)
    if isinstance(session_id, str) and session_id not in link.sessions:
        known = context.known_session
        cwd = params.get("cwd") or (known.cwd if known else "/")
        if not known or known.id != session_id:
            context.known_session = known = acp.stored_or_new(link, session_id, str(cwd))
        acp.open_session(link, known)
