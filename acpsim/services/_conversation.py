"""A request to a model, whatever API it was written in."""

import re
from functools import cached_property
from typing import Any

from acpsim._rpc.messages import Json

# Agents send these as the user's words, before the prompt, after it, or with a tool's result.
_CONTEXT_TAGS = (
    "system-reminder",
    "session_context",
    "environment_context",
    "user_instructions",
    "turn_aborted",
)
_CONTEXT_STARTS = ("# AGENTS.md instructions", "This is the Qwen Code.")
_INTERRUPTION = "[Request interrupted by user"

_CWD = re.compile(
    r"(?:[Ww]orking directory: |working in the directory: |<cwd>"
    r"|Workspace Directories:\**\s+- )((?:/|[A-Za-z]:\\)[^\n<]*)"
)


class Conversation:
    """Is told the messages in their order, and keeps what the script needs.

    `prompt` is the user's last message, and `results` are the ids and texts of the tool results
    since. `tools` has each tool's schema, or None for one that takes free text. `schema` is the
    shape of the answer, if the request asks for JSON.
    """

    def __init__(self, model: str, streams: bool) -> None:
        self.model = model
        self.streams = streams
        self.system = ""
        self.prompt: list[str] = []
        self.results: list[tuple[str, str]] = []
        self.tools: dict[str, Json | None] = {}
        self.schema: Json = {}
        self._context: list[str] = []

    def add_text(self, role: str, content: Any) -> None:
        texts = texts_of(content)
        if role in ("system", "developer"):
            self.system += "\n".join([*texts, ""])
        elif role == "user":
            typed: list[str] = []
            for text in texts:
                if text.startswith(_INTERRUPTION):  # what came before is the cancelled prompt
                    typed.clear()
                elif words := self._without_context(text):
                    typed.append(words)
            if typed:
                self.prompt, self.results = typed, []

    def add_result(self, call_id: str, content: Any) -> None:
        self.results.append((call_id, "\n".join(texts_of(content))))

    @cached_property
    def cwd(self) -> str | None:
        """The working directory, as the agent has described it to the model."""
        found = _CWD.findall("\n".join([self.system, *self._context]))
        return found[-1].strip() if found else None

    def _without_context(self, text: str) -> str:
        if text.startswith(_CONTEXT_STARTS):
            self._context.append(text)
            return ""
        for tag in _CONTEXT_TAGS:
            text, *tagged = text.split(f"<{tag}>")
            for part in tagged:
                context, _, rest = part.partition(f"</{tag}>")
                self._context.append(context)
                text += rest
        return text.strip()


def texts_of(content: Any) -> list[str]:
    """Every API has content as a text, or as a list of parts of which some have a `text`."""
    if isinstance(content, str):
        return [content]
    return [part["text"] for part in objects(content) if isinstance(part.get("text"), str)]


def objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
