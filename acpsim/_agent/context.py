"""The call that steps are answering, and the scope that they play in."""

from __future__ import annotations

import ntpath
import posixpath
import re
from collections.abc import Callable
from typing import Any

import msgspec

from acpsim._agent.link import Link
from acpsim._agent.scheduler import Fiber, Signal, Unwind, Work
from acpsim._agent.store import Session, update_line
from acpsim._base.errors import InputError, RpcError
from acpsim._rpc.codec import encode
from acpsim._rpc.messages import Json
from acpsim._rpc.peer import Call

_PLACEHOLDER = r"\{\{ *(prompt|result|requestId|\d{1,2}|session\.[\w.-]+|turn\.number) *\}\}"


class Answered(Unwind):
    """A step has decided the answer: a result, or an RpcError."""

    def __init__(self, answer: Any) -> None:
        self.answer = answer


class StepFailed(Unwind):
    """A call to the client failed, or was not made. It ends the tool call that it is part of."""

    def __init__(self, error: RpcError) -> None:
        self.error = error


class NoSession(InputError):
    pass


class Context(msgspec.Struct, eq=False):
    """One request or notification from the client, from its arrival to its last hook."""

    link: Link
    call: Call
    params: Any
    text: str = ""
    blocks: list[Json] = []
    match: Any = None
    number: int = 0
    known_session: Session | None = None
    make_session: Callable[[], Session] | None = None
    fiber: Fiber | None = None
    queued_for: str | None = None
    may_begin: Signal | None = None
    cancelled_with: Any = None
    permissions: list[Signal] = []

    @property
    def session(self) -> Session:
        if self.known_session is None:
            if self.make_session is None:
                raise NoSession(f"it needs a session, and this {self.call.method} has none")
            # Made on demand, so that a `session/new` which a hook fails uses up no id.
            self.known_session = self.make_session()
        return self.known_session

    @property
    def has_session(self) -> bool:
        return bool(self.known_session or self.make_session)

    def resolve(self, path: str) -> str:
        """A path made absolute against the session's `cwd`, in the style of that."""
        cwd = self.session.cwd
        if re.match(r"[A-Za-z]:[\\/]|\\\\", cwd):
            return ntpath.normpath(ntpath.join(cwd, path))
        return path if path.startswith("/") else posixpath.normpath(posixpath.join("/", cwd, path))


class ToolCall(msgspec.Struct):
    """The tool call whose `do` is playing."""

    id: str
    content: list[Json]
    raw_output: Any = None


class Scope(msgspec.Struct):
    """Where steps play. `result` and `error` are those of the last call to the client."""

    context: Context
    fills: bool = True
    remembers: bool = True
    tool: ToolCall | None = None
    result: Any = None
    error: RpcError | None = None

    def branch(self, **changes: Any) -> Scope:
        return msgspec.structs.replace(self, **changes)

    def update(self, update: Json) -> Signal | None:
        """Send a session update. Returns what to wait on if it did not fit the pipe."""
        context = self.context
        link, session = context.link, context.known_session or context.session
        line = update_line(session.id, update)
        if self.remembers:
            link.remember(session, update, line)
        output = link.output
        output.send(line)
        return output.drained

    def flushed(self) -> Work[None]:
        if drained := self.context.link.output.drained:
            yield drained

    def fill(self, text: str) -> str:
        """Fill in the placeholders, once. One that stands for nothing stays as typed."""
        if not self.fills or "{{" not in text:
            return text
        if text == "{{prompt}}":
            return self.context.text
        return re.sub(_PLACEHOLDER, self._filling, text)

    def _filling(self, found: re.Match[str]) -> str:
        context, name = self.context, found[1]
        values: dict[str, Any] = {
            "prompt": context.text,
            "result": self.error.message if self.error else self.result,
            "requestId": encode(context.call.id).decode(),
            "turn.number": context.number,
        }
        if isinstance(match := context.match, re.Match):
            values |= {str(n): match[n] for n in range(match.re.groups + 1)}
        if name.startswith("session.") and context.has_session:
            session = context.session
            values |= {f"session.{key}": getattr(session, key) for key in ("id", "cwd", "mode")}
            values |= {f"session.config.{key}": value for key, value in session.config.items()}
        value = values.get(name, found[0])
        return "" if value is None else value if isinstance(value, str) else encode(value).decode()


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def chunk(kind: str, content: Json) -> Json:
    return {"sessionUpdate": kind, "content": content}
