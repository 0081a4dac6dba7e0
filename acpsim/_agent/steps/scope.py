"""Where steps play: the request that they answer, and the tool call that they are part of."""

from __future__ import annotations

import re
from typing import Any

import msgspec

from acpsim._agent.ids import next_id
from acpsim._agent.request import Request
from acpsim._agent.scheduler import Unwind, Work
from acpsim._agent.script.rules import Reactions
from acpsim._base.errors import InputError, RpcError
from acpsim._protocol.events import Role
from acpsim._rpc.codec import encode
from acpsim._rpc.messages import Json

_PLACEHOLDER = r"\{\{ *(prompt|result|requestId|\d\d?|session\.[\w.-]+|(?:turn|tool)\.\w+) *\}\}"
_OF_SESSION = ("id", "cwd", "mode", "model")


class Answered(Unwind):
    """A step has decided the answer: a result, or an RpcError."""

    def __init__(self, answer: Any) -> None:
        self.answer = answer


class StepFailed(Unwind):
    """A call to the client failed, or was not made. It ends the tool call that it is part of."""

    def __init__(self, error: RpcError, *, shown: bool = False) -> None:
        self.error, self.shown = error, shown


class Refused(StepFailed):
    """The client has refused a permission for the tool call."""


class ToolCall(msgspec.Struct):
    """The tool call whose `do` is playing.

    Its last message will tell of the `added` content, and of the files that the agent has `read`.
    """

    id: str
    content: list[Json]
    read: list[Json] = []
    added: list[Json] = []
    raw_output: Any = None
    facts: Json = {}  # what `{{tool.…}}` stands for
    withdraws: bool = False  # its permission request, when it is cancelled
    listed: bool = False  # as background work


class Scope(msgspec.Struct):
    """`result` and `error` are those of the last call to the client.

    It is `alone` unless other branches of a `parallel` play beside it, and `detached` if it
    is background work. Only a turn's own script has `reactions`.
    """

    request: Request
    fills: bool = True
    remembers: bool = True
    alone: bool = True
    detached: bool = False
    fills_payloads: bool = False
    reactions: Reactions | None = None
    tool: ToolCall | None = None
    result: Any = None
    error: RpcError | None = None

    def branch(self, **changes: Any) -> Scope:
        return msgspec.structs.replace(self, **changes)

    def update(self, update: Json) -> None:
        request, session = self.request, self.request.session
        keep = self.remembers and request.version.is_history(update)
        message = request.version.update_message(session.id, update)
        request.connection.send_update(session, message, keep=keep)

    def flushed(self) -> Work[None]:
        return self.request.connection.output.flushed()

    def new_call_id(self, name: str = "other") -> str:
        connection = self.request.connection
        pattern = connection.options.id_patterns.tool
        return next_id(connection.store, "tool call", pattern, "call").replace("{{name}}", name)

    def message_id(self, role: Role, named: str | None = None) -> str:
        """The id of the message that is being written. Another role or a tool call ends one."""
        request = self.request
        if named is not None:
            request.message = role, named
        elif request.message is None or request.message[0] != role:
            pattern = request.connection.options.id_patterns.message
            request.message = role, next_id(request.connection.store, "message", pattern, "message")
        if role == "agent":
            request.last_message = request.message[1]
        return request.message[1]

    def cannot(self, what: str) -> InputError:
        spoken = self.request.version.dialect.version
        return InputError(f"{what} needs ACP v2, and this client and the agent speak v{spoken}")

    def path(self, path: str) -> str:
        return self.request.resolve(self.fill(path))

    def with_paths(self, fields: Json) -> Json:
        """A tool call's fields, with the paths of its locations and diffs made absolute."""
        filled = self.payload(fields)
        resolve = self.path if filled is fields else self.request.resolve
        fields = dict(filled)

        def resolved(item: Any) -> Any:
            if isinstance(item, dict) and isinstance(item.get("path"), str):
                return {**item, "path": resolve(item["path"])}
            return item

        lists = {key: fields[key] for key in ("locations", "content") if key in fields}
        return fields | {key: list(map(resolved, items)) for key, items in lists.items()}

    def fill(self, text: str) -> str:
        """Fill in the placeholders, once. One that stands for nothing stays as typed."""
        if not self.fills or "{{" not in text:
            return text
        if text == "{{prompt}}":
            return self.request.text
        return re.sub(_PLACEHOLDER, self._filling, text)

    def payload(self, value: Any) -> Any:
        """What a step gives for the wire. It is filled in only where that is asked for."""
        is_asked = self.fills_payloads or self.request.connection.options.fill_payloads
        return self.filled(value) if is_asked and self.fills else value

    def filled(self, value: Any) -> Any:
        """A copy of some JSON, with each text filled in. A lone `{{tool.…}}` keeps its type."""
        if isinstance(value, dict):
            return {key: self.filled(member) for key, member in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self.filled, value))
        if not isinstance(value, str):
            return value
        if self.tool and (lone := re.fullmatch(r"\{\{ *tool\.(\w+) *\}\}", value)):
            return self.tool.facts.get(lone[1], value)
        return self.fill(value)

    def _filling(self, found: re.Match[str]) -> str:
        request, name = self.request, found[1]
        values: dict[str, Any] = {
            "prompt": request.text,
            "result": self.error.message if self.error else self.result,
            "requestId": encode(request.call.id).decode(),
            "turn.number": request.number,
        }
        if isinstance(match := request.match, re.Match):
            values |= {str(n): match[n] for n in range(match.re.groups + 1)}
        if name.startswith("session.") and request.has_session:
            session = request.session
            values |= {f"session.{key}": getattr(session, key) for key in _OF_SESSION}
            values |= {f"session.config.{key}": value for key, value in session.config.items()}
        if self.tool:
            values |= {f"tool.{key}": value for key, value in self.tool.facts.items()}
        value = values.get(name, found[0])
        return "" if value is None else value if isinstance(value, str) else encode(value).decode()


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def text_content(text: str) -> Json:
    return {"type": "content", "content": text_block(text)}


def given(**fields: Any) -> Json:
    return {key: value for key, value in fields.items() if value is not None}
