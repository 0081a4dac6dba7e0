"""Picks the answer to a prompt: the script's first matching rule, then the built-in prompts."""

from typing import Any

from acpsim._agent.client_calls import PERMISSION
from acpsim._agent.context import Context
from acpsim._agent.functions import LiveTurn
from acpsim._agent.script import Answer
from acpsim._base.errors import Mismatch, shorten
from acpsim._base.match import explain_miss, match
from acpsim._rpc.messages import Json
from acpsim.steps import Step, ask, hang, request, say

_MALFORMED = {
    "toolCall": {"toolCallId": "call-malformed", "title": "May I go on?"},
    "options": [{"name": "Allow", "kind": "allow_once"}],
}


def _read(turn: LiveTurn) -> Step:
    return request("fs/read_text_file", {"path": turn.context.resolve("README.md")})


def _tour(turn: LiveTurn) -> Any:
    from acpsim._agent.tour import tour

    return tour(turn.context)


_BUILT_IN: dict[str, Answer] = {
    "ask": (ask(),),
    "malformed": (request(PERMISSION, _MALFORMED),),
    "read": _read,
    "hang": (hang(),),
    "tour": _tour,
}
_ECHO = (say("{{prompt}}"),)


def begin_turn(context: Context, blocks: list[Json]) -> None:
    """Read the prompt, count it, and add it to the conversation."""
    link, session = context.link, context.known_session
    context.blocks = blocks
    if len(blocks) == 1 and blocks[0]["type"] == "text":
        context.text = blocks[0]["text"]
    else:
        context.text = "\n".join([block["text"] for block in blocks if block["type"] == "text"])
    if session:
        link.shared.store.add_turn(session, blocks if link.options.load_session else [])
        context.number = session.turns


def choose_answer(context: Context) -> Answer:
    shared, text = context.link.shared, context.text.strip()
    for index, rule in enumerate(shared.script):
        if found := match(rule.matcher, text):
            context.match = found
            shared.used_rules.add(index)
            answer: Answer = shared.next_of(rule.answer, f"script/{index}")
            return answer
    if shared.options.strict and text not in _BUILT_IN:
        why = explain_miss((rule.matcher for rule in shared.script), text)
        raise Mismatch(f"no rule of the script matches the prompt {shorten(text, 300)!r}; {why}")
    return _BUILT_IN.get(text, _ECHO)
