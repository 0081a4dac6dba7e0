"""Requests that agents make for themselves. They quote the user's prompt, so no rule may see them.

Each gets the answer that lets the agent go on: a review allows, and nothing is suggested.
"""

from acpsim._protocol.events import field
from acpsim._rpc.codec import encode
from acpsim._rpc.messages import Json
from acpsim.services._conversation import Conversation
from acpsim.services._output import Part, Text, ToolCall

_TITLE = "A scripted session"

# A request for JSON whose fields are all among these.
_BY_FIELDS: list[tuple[str, Json]] = [
    ("title", {"title": _TITLE}),
    ("router", {"complexity_reasoning": "scripted", "complexity_score": 1}),
    ("next speaker", {"reasoning": "scripted", "next_speaker": "user"}),
    ("classifier", {"shouldBlock": False, "thinking": "scripted", "reason": "scripted"}),
    (
        "classifier",
        {
            "risk_level": "low",
            "user_authorization": "high",
            "outcome": "allow",
            "rationale": "scripted",
        },
    ),
]
# A request whose system prompt, or last message, has these words near its start.
_BY_WORDS: list[tuple[str, str, str]] = [
    ("title", "You are a title generator", _TITLE),
    ("classifier", "You are a security monitor", "<block>no</block>"),
    ("memory", "managed memory extraction subagent", "Nothing to save."),
    ("suggestion", "[SUGGESTION MODE:", "(silence)"),
]

# qwen asks for JSON by demanding a call of this tool.
_SCHEMA_TOOL = "respond_in_schema"


def answer_side_request(conversation: Conversation) -> tuple[str, Part] | None:
    """The kind of the request and its answer, or None if it is for the script."""
    as_call = conversation.tools.get(_SCHEMA_TOOL)
    wanted = field(dict, as_call or conversation.schema, "properties")
    for kind, answer in _BY_FIELDS if wanted else ():
        if wanted.keys() <= answer.keys():
            value = {key: answer[key] for key in wanted}
            text = Text(encode(value).decode())
            return kind, ToolCall("side", _SCHEMA_TOOL, value) if as_call else text
    for kind, words, reply in _BY_WORDS:
        if any(words in text[:400] for text in (conversation.system, *conversation.prompt)):
            return kind, Text(reply)
    return None
