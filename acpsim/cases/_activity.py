"""What an agent did, as its transcript tells: turns, tool calls, permissions and their effects.

A time here is an event's position in the transcript. Nothing that an agent sends is taken on
trust to be well formed.
"""

from __future__ import annotations

import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from acpsim._client.session import chunk_text
from acpsim._protocol.v1.capabilities import OPENS_SESSION
from acpsim._rpc.messages import Json, salvage
from acpsim._transcript.transcript import Transcript
from acpsim.cases._case import tidy_path
from acpsim.cases._shell import command_line

CHANGING_KINDS = ("edit", "delete", "move", "execute")

ALIASES = {"bash": "execute", "write": "edit"}
_PATH_KEYS = ("path", "filePath", "file_path", "abs_path", "absolute_path")


def tool_key(name: str) -> str:
    """What a tool's name or kind is compared by."""
    name = name.strip().lower()
    return ALIASES.get(name, name)


@dataclass(eq=False)
class Turn:
    prompt: str
    began: int
    session: str
    ended: int | None = None
    stop_reason: str | None = None
    chunks: list[tuple[int, str]] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(text for _, text in self.chunks)


@dataclass(eq=False)
class Permission:
    asked: int
    answered: int | None = None
    granted: bool = False


@dataclass(eq=False)
class Effect:
    """A request to read a file, write one or run a command. `target` is the path or the line."""

    kind: str
    target: str
    at: int
    open_calls: list[ToolCall]
    content: str = ""
    terminal: str | None = None
    done: int | None = None
    failed: int | None = None
    killed: bool = False


@dataclass(eq=False)
class ToolCall:
    """One that is not `announced` was only ever named in a permission request."""

    began: int
    announced: bool = False
    title: str = ""
    name: str | None = None
    stated_kind: str = "other"
    status: str = "pending"
    started: int | None = None
    ended: int | None = None
    paths: list[str] = field(default_factory=list)
    command: str | None = None
    content: str = ""
    raw_output: str = ""
    terminals: list[str] = field(default_factory=list)
    permissions: list[Permission] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)

    @property
    def kind(self) -> str:
        """The stated kind, or the one that a name such as `bash` stands for."""
        by_name = tool_key(self.name or "")
        stands_in = self.stated_kind == "other" and by_name in (*CHANGING_KINDS, "read")
        return by_name if stands_in else self.stated_kind

    @property
    def keys(self) -> set[str]:
        """What a case may call it. One that wrote or ran something is also of that kind."""
        kinds = {effect.kind for effect in self.effects if effect.kind != "read"}
        return {self.kind, tool_key(self.name or self.kind), *kinds}

    @property
    def output(self) -> str:
        printed = "".join(effect.content for effect in self.effects if effect.kind == "execute")
        return self.content or printed or self.raw_output

    @property
    def refused(self) -> bool:
        """Whether it was refused, or left unanswered, and so did nothing."""
        denied = bool(self.permissions) and not self.permissions[-1].granted
        return denied and self.status != "completed" and not self.has_changed

    @property
    def has_changed(self) -> bool:
        return any(effect.kind != "read" for effect in self.effects)

    def __str__(self) -> str:
        return f"{self.name or self.kind} {self.title!r}"


class Activity:
    """Reads a transcript as far as it has got. `catch_up` reads what was added since."""

    def __init__(self, transcript: Transcript) -> None:
        self.cwd = ""
        self.turns: list[Turn] = []
        self.calls: list[ToolCall] = []
        self.effects: list[Effect] = []
        self.now = 0
        self._events = transcript.events
        self._by_id: dict[tuple[str, str], ToolCall] = {}
        self._open: dict[ToolCall, str] = {}
        self._terminals: dict[str, Effect] = {}
        self._awaited: dict[tuple[int, bool, Any], Callable[[Json], None]] = {}
        self.catch_up()

    def catch_up(self) -> None:
        for event in self._events[self.now :]:
            self.now += 1
            message = event.message or (salvage(event.data) if event.kind == "line" else None)
            if message is None:
                continue
            by_agent = event.side == "agent"
            if "method" not in message:
                if take := self._awaited.pop((event.process, not by_agent, message["id"]), None):
                    take(message)
                continue
            hear = self._hear_agent if by_agent else self._hear_client
            take = hear(message["method"], _at(dict, message, "params"))
            if take and "id" in message:
                self._awaited[event.process, by_agent, message["id"]] = take

    def call_of(self, request: Json) -> ToolCall:
        """The tool call that a permission request is for, with all that is known of it."""
        self.catch_up()
        return self._by_id[
            _at(str, request, "sessionId"), _at(str, request, "toolCall", "toolCallId")
        ]

    def _hear_client(self, method: str, params: Json) -> Callable[[Json], None] | None:
        if method in OPENS_SESSION:
            self.cwd = tidy_path(_at(str, params, "cwd"))
        elif method == "session/prompt":
            text = "\n".join(_at(str, block, "text") for block in _at(list, params, "prompt"))
            self.turns.append(Turn(text, self.now, _at(str, params, "sessionId")))
            return partial(self._end_turn, self.turns[-1])
        return None

    def _end_turn(self, turn: Turn, answer: Json) -> None:
        turn.ended, turn.stop_reason = self.now, _at(str, answer, "result", "stopReason") or None
        self._open.clear()

    def _hear_agent(self, method: str, params: Json) -> Callable[[Json], None] | None:
        session = _at(str, params, "sessionId")
        if method == "session/update":
            self._update(session, _at(dict, params, "update"))
        elif method == "session/request_permission":
            call = self._change_call(session, _at(dict, params, "toolCall"), None)
            call.permissions.append(permission := Permission(self.now))
            return partial(self._decide, permission, _at(list, params, "options"))
        elif method in ("fs/read_text_file", "fs/write_text_file"):
            kind = "read" if method == "fs/read_text_file" else "edit"
            effect = self._add_effect(session, kind, self._relative(_at(str, params, "path")))
            effect.content = _at(str, params, "content")
            return partial(self._settle, effect)
        elif method == "terminal/create":
            line = command_line([_at(str, params, "command"), *map(str, _at(list, params, "args"))])
            return partial(self._settle, self._add_effect(session, "execute", line))
        elif terminal := self._terminals.get(_at(str, params, "terminalId")):
            terminal.killed |= method == "terminal/kill" and terminal.done is None
            return partial(self._watch, terminal)
        return None

    def _update(self, session: str, update: Json) -> None:
        kind = update.get("sessionUpdate")
        if kind in ("tool_call", "tool_call_update"):
            self._change_call(session, update, kind).announced = True
        elif (text := chunk_text(update)) and self.turns and self.turns[-1].session == session:
            self.turns[-1].chunks.append((self.now, text))

    def _change_call(self, session: str, fields: Json, update: str | None) -> ToolCall:
        key = (session, _at(str, fields, "toolCallId"))
        call = self._by_id.get(key)
        # Some agents number their calls from 1 again in each turn.
        if call is None or (call not in self._open and update != "tool_call_update"):
            call = self._by_id[key] = ToolCall(self.now)
            self.calls.append(call)
            self._open[call] = session
        call.title = _at(str, fields, "title") or call.title
        call.name = _at(str, fields, "name") or call.name
        call.stated_kind = _at(str, fields, "kind") or call.stated_kind
        self._add_details(call, fields)
        call.status = _at(str, fields, "status") or call.status
        if call.status == "in_progress":
            call.started = call.started or self.now
        elif call.status in ("completed", "failed"):
            call.ended = call.ended or self.now
            self._open.pop(call, None)
        return call

    def _add_details(self, call: ToolCall, fields: Json) -> None:
        content, given = _at(list, fields, "content"), _at(dict, fields, "rawInput")
        paths = [_at(str, item, "path") for item in _at(list, fields, "locations") + content]
        paths += [_at(str, given, key) for key in _PATH_KEYS]
        call.paths = list(dict.fromkeys(call.paths + [self._relative(p) for p in paths if p]))
        words = [*map(str, _at(list, given, "command"))]
        if line := _at(str, given, "command"):
            words = [" ".join([line, *(shlex.quote(str(a)) for a in _at(list, given, "args"))])]
        call.command = command_line(words) if words else call.command
        call.terminals += filter(None, (_at(str, item, "terminalId") for item in content))
        if content:
            call.content = "\n".join(
                filter(None, (_at(str, c, "content", "text") for c in content))
            )
        raw = fields.get("rawOutput")
        call.raw_output = _at(str, raw) or _at(str, raw, "output") or call.raw_output

    def _decide(self, permission: Permission, options: list[Any], answer: Json) -> None:
        chosen = _at(dict, answer, "result", "outcome").get("optionId")
        permission.answered = self.now
        permission.granted = any(
            _at(str, option, "kind").startswith("allow") and _at(str, option, "optionId") == chosen
            for option in options
        )

    def _add_effect(self, session: str, kind: str, target: str) -> Effect:
        calls = [call for call, its_session in self._open.items() if its_session == session]
        self.effects.append(Effect(kind, target, self.now, calls))
        return self.effects[-1]

    def _settle(self, effect: Effect, answer: Json) -> None:
        if "error" in answer:
            effect.failed = self.now
        elif effect.kind == "execute":
            effect.terminal = _at(str, answer, "result", "terminalId")
            self._terminals[effect.terminal] = effect
        else:
            effect.done = self.now

    def _watch(self, terminal: Effect, answer: Json) -> None:
        """The agent has learnt something of a command. Only its first word of the exit counts."""
        result = _at(dict, answer, "result")
        terminal.content = _at(str, result, "output") or terminal.content
        status = _at(dict, result, "exitStatus") or result
        code = status.get("exitCode")
        if terminal.done is None and (code is not None or status.get("signal")):
            terminal.done = self.now
            terminal.failed = self.now if code != 0 and not terminal.killed else None

    def _relative(self, path: str) -> str:
        return tidy_path(path).removeprefix(self.cwd.rstrip("/") + "/")


def _at(kind: type[Any], value: Any, *keys: str) -> Any:
    """What the keys lead to, if it is of this type; or else the type's empty value."""
    for key in keys:
        value = value.get(key) if type(value) is dict else None
    return value if type(value) is kind else kind()
