"""Plays a turn: the script's first matching rule, or a built-in prompt, or the default."""

from typing import Any

from acpsim._agent.request import Request
from acpsim._agent.scheduler import Work
from acpsim._agent.script.functions import LiveTurn, play_answer
from acpsim._agent.script.rules import Answer
from acpsim._agent.steps.interpreter import react
from acpsim._agent.steps.scope import Answered, Scope
from acpsim._agent.turns import CANCELLED, END_TURN
from acpsim._base.errors import Mismatch, RpcError, shorten
from acpsim._base.match import explain_miss
from acpsim._rpc.messages import Json
from acpsim.steps import Steps, ask, hang, say


def _by_version(turn: LiveTurn) -> Steps:
    return turn.request.version.built_in(turn.request, turn.text.strip())


_BUILT_IN: dict[str, Answer] = {
    "ask": (ask(),),
    "hang": (hang(),),
    **dict.fromkeys(["malformed", "read", "tour"], _by_version),
}
_CHARACTERS_A_TOKEN = 4
_CONTEXT_SIZE = 200_000
_ECHO = (say("{{prompt}}"),)


def begin_turn(request: Request, blocks: list[Json]) -> None:
    """Read the prompt, count it, and add it to the conversation."""
    connection, session = request.connection, request.known_session
    request.blocks, request.in_turn = blocks, True
    if len(blocks) == 1 and blocks[0]["type"] == "text":
        request.text = blocks[0]["text"]
    else:
        request.text = "\n".join([block["text"] for block in blocks if block["type"] == "text"])
    if session:
        kept = connection.options.load_session and not request.version.echoes_prompts
        connection.store.add_turn(session, blocks if kept else [])
        request.number = session.turns
        if session.turns % 20 == 0:
            session.backlog.compress()
            connection.log.compress()


def play_turn(request: Request) -> Work[Any]:
    """Gives the prompt's result, or raises Answered."""
    connection = request.connection
    scope = Scope(request, reactions=connection.behaviour.reactions)
    result = END_TURN
    try:
        if scope.reactions:
            yield from react(scope, "turn_start")
        yield from play_answer(scope, _choose_answer(request))
    except Answered as early:
        result = yield from _reconsider(scope, early.answer)
    if scope.reactions:
        yield from react(scope, "turn_end")
    usage = connection.options.usage
    return {"usage": _report_usage(scope, usage)} | result if usage else result


def _choose_answer(request: Request) -> Answer:
    connection, text = request.connection, request.text.strip()
    behaviour = connection.behaviour
    answer: Answer
    if found := behaviour.script.find(text):
        index, request.match = found
        connection.monitor.used_rules.add(index)
        answer = connection.store.next_of(behaviour.script.rules[index].answer, f"script/{index}")
    elif text in _BUILT_IN:
        answer = _BUILT_IN[text]
    elif behaviour.options.strict:
        why = explain_miss((rule.matcher for rule in behaviour.script.rules), text)
        raise Mismatch(f"no rule of the script matches the prompt {shorten(text, 300)!r}; {why}")
    elif behaviour.default is None:
        answer = _ECHO
    else:
        answer = connection.store.next_of(behaviour.default, "default/")
    return answer


def _reconsider(scope: Scope, ending: Any) -> Work[Json]:
    """The result of a turn that a step has ended. A reaction may end it in another way."""
    if ending is CANCELLED:
        yield from react(scope, "cancel")
        raise Answered(ending)
    if isinstance(ending, RpcError):
        try:
            yield from react(scope.branch(error=ending), "fail")
        except Answered as instead:
            ending = instead.answer
    if isinstance(ending, RpcError):
        raise Answered(ending)
    return dict(ending)


def _report_usage(scope: Scope, usage: bool | Json) -> Json:
    """Unless the figures are given, they are estimates, and an update tells of the context too."""
    request, session = scope.request, scope.request.session
    if isinstance(usage, dict):
        return usage
    read, written = (-(-size // _CHARACTERS_A_TOKEN) for size in (len(request.text), request.said))
    session.tokens += read + written
    request.connection.store.save(session)
    scope.update(request.version.usage(session.tokens, max(session.tokens, _CONTEXT_SIZE)))
    return {"inputTokens": read, "outputTokens": written, "totalTokens": read + written}
