"""Picks the answer to a prompt: the script's first matching rule, then the built-in prompts."""

from acpsim._agent.request import Request
from acpsim._agent.script.functions import LiveTurn
from acpsim._agent.script.rules import Answer
from acpsim._base.errors import Mismatch, shorten
from acpsim._base.match import explain_miss, match
from acpsim._rpc.messages import Json
from acpsim.steps import Steps, ask, hang, say


def _by_version(turn: LiveTurn) -> Steps:
    return turn.request.version.built_in(turn.request, turn.text.strip())


_BUILT_IN: dict[str, Answer] = {
    "ask": (ask(),),
    "hang": (hang(),),
    **dict.fromkeys(["malformed", "read", "tour"], _by_version),
}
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


def choose_answer(request: Request) -> Answer:
    behaviour, text = request.connection.behaviour, request.text.strip()
    for index, rule in enumerate(behaviour.script):
        if found := match(rule.matcher, text):
            request.match = found
            request.connection.monitor.used_rules.add(index)
            answer: Answer = request.connection.store.next_of(rule.answer, f"script/{index}")
            return answer
    if behaviour.options.strict and text not in _BUILT_IN:
        why = explain_miss((rule.matcher for rule in behaviour.script), text)
        raise Mismatch(f"no rule of the script matches the prompt {shorten(text, 300)!r}; {why}")
    return _BUILT_IN.get(text, _ECHO)
