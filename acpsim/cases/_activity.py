"""What an agent did, as its transcript tells: turns, tool calls, permissions and their effects.

A time here is an event's position in the transcript, from 1. Nothing that an agent sends is taken
on trust to be well formed.
"""

from __future__ import annotations

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from acpsim._base.names import fold
from acpsim._protocol import events
from acpsim._protocol.events import field as at
from acpsim._rpc.messages import Json
from acpsim._traffic import content
from acpsim._traffic.exchanges import Answer, Exchange, Turn
from acpsim._transcript.transcript import Transcript
from acpsim.cases._case import Mock, tidy_path
from acpsim.cases._shell import command_line, unwrapped

CHANGING_KINDS = ("edit", "delete", "move", "execute")

ALIASES = {"bash": "execute", "write": "edit"}
SEARCHES = ("grep", "glob", "list")
# OpenAgentsControl's names for tools, by what agents call those.
_USUAL_NAMES = {
    **dict.fromkeys(("grep", "grepsearch", "searchfilecontent"), "grep"),
    **dict.fromkeys(("list", "ls", "listdirectory"), "list"),
    **dict.fromkeys(("task", "agent"), "task"),
    "glob": "glob",
}
_EXIT_TEXT = re.compile(r"^(?:Exit code:?|Command exited with code:?) (\d{1,3})$", re.I | re.M)
_PATH_KEYS = ("path", "filePath", "file_path", "abs_path", "absolute_path")


def tool_key(name: str) -> str:
    """What a tool's name or kind is compared by."""
    name = name.strip().lower()
    return ALIASES.get(name, name)


def prompt_of(turn: Turn) -> str:
    return "\n".join(at(str, block, "text") for block in turn.blocks)


@dataclass(eq=False)
class Permission:
    asked: int
    answered: int | None = None
    granted: bool = False


@dataclass(eq=False)
class Effect:
    """A request to read a file, write one or run a command. `target` is the path or the line.

    One `by_agent` is a terminal of the agent's own, which it may show before it has permission.
    So only its first output or its exit code proves that it `acted`.
    """

    kind: str
    target: str
    at: int
    open_calls: list[ToolCall]
    content: str = ""
    terminal: str | None = None
    done: int | None = None
    failed: int | None = None
    killed: bool = False
    by_agent: bool = False
    acted: int | None = None


@dataclass(eq=False)
class StandInCall:
    """A start of a mocked program, which no transcript shows. With no `code`, the real one ran."""

    at: int
    argv: list[str]
    rule: Mock | None
    code: int | None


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
    terminals: set[str] = field(default_factory=set)
    permissions: list[Permission] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    stand_in_calls: list[StandInCall] = field(default_factory=list)
    usual_name: str | None = None
    exit_code: int | None = None
    printed: str = ""
    is_subagent: bool = False  # told of as a session, and not as a tool call
    diffs: dict[str, str] = field(default_factory=dict)  # by path, "edit" or "delete"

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
        usual = SEARCHES if self.is_unnamed_search else (self.usual_name or self.kind,)
        return {self.kind, tool_key(self.name or self.kind), *kinds, *usual, *self.diffs.values()}

    @property
    def is_unnamed_search(self) -> bool:
        return self.kind == "search" and self.usual_name is None

    @property
    def line(self) -> str | None:
        """The command that it stands for, without a shell around it."""
        line = self.command or (self.title.strip("`") if self.kind == "execute" else None)
        return line and unwrapped(line)

    @property
    def command_failed(self) -> bool:
        """Some agents call a command `completed` however it ends, and may not give its code."""
        if self.status == "failed" or self.exit_code is not None:
            return self.status == "failed" or self.exit_code != 0
        mocked = [each.code for each in self.stand_in_calls if each.rule]
        return bool(mocked[-1] if mocked else int((_EXIT_TEXT.findall(self.output) or [0])[-1]))

    @property
    def output(self) -> str:
        return self.standard_output or self.printed

    @property
    def standard_output(self) -> str:
        """What the protocol's own fields hold of the output."""
        printed = "".join(effect.content for effect in self.effects if effect.kind == "execute")
        return self.content or printed or self.raw_output

    @property
    def refused(self) -> bool:
        """Whether it was refused, or left unanswered, and so did nothing."""
        denied = bool(self.permissions) and not self.permissions[-1].granted
        has_changed = any(e.acted if e.by_agent else e.kind != "read" for e in self.effects)
        return denied and self.status != "completed" and not has_changed

    def __str__(self) -> str:
        return f"{self.name or self.kind} {self.title!r}"


class Activity:
    """Reads a transcript as far as it has got. `said` has each piece of text with its time."""

    def __init__(self, transcript: Transcript) -> None:
        self.cwd = self.agent_name = ""
        self.replies: dict[Turn, content.Content] = {}
        self.said: list[tuple[int, str]] = []
        self.calls: dict[content.ToolCall, ToolCall] = {}
        self.effects: dict[Exchange, Effect] = {}
        self.now = 0
        self._transcript = transcript
        self._sessions: dict[str | None, content.Content] = defaultdict(content.Content)
        self._open: dict[content.ToolCall, str | None] = {}
        self._permissions: dict[Exchange, Permission] = {}
        self._terminals: dict[str, Effect] = {}
        self._subagents: set[str] = set()
        self._printed: dict[str, bytearray] = defaultdict(bytearray)
        self._catch_up()

    def call_of(self, request: Json) -> ToolCall:
        """The tool call that a permission request is for, with all that is known of it."""
        self._catch_up()
        asked = next(asked for asked in reversed(self._permissions) if asked.params == request)
        permission = self._permissions[asked]
        return next(c for c in reversed(self.calls.values()) if permission in c.permissions)

    def _catch_up(self) -> None:
        for index, exchange in enumerate(self._transcript._traffic.at[self.now :], self.now):
            self.now = index + 1
            if exchange is None:
                continue
            if exchange.turn and exchange.turn.ended == index:
                for folded in self._open:  # some agents number their calls anew in each turn
                    folded.is_open = False
                self._open.clear()
            if exchange.side == "client":
                self._hear_client(exchange)
            elif exchange.index == index:
                self._hear_agent(exchange)
            elif exchange.answer:
                self._hear_answer(exchange, exchange.answer)
        for terminal, printed in self._printed.items():
            self._terminals[terminal].content = printed.decode(errors="replace")

    def _hear_client(self, exchange: Exchange) -> None:
        if isinstance(exchange.meaning, events.OpenSession):
            self.cwd = tidy_path(exchange.meaning.cwd)
        elif isinstance(exchange.meaning, events.Handshake) and exchange.answer:
            self.agent_name = at(str, exchange.answer.result, "agentInfo", "name")
        elif exchange.turn:
            self.replies.setdefault(exchange.turn, content.Content())

    def _hear_agent(self, exchange: Exchange) -> None:
        match exchange.meaning:
            case events.ToolChange() as change:
                self._change_call(change).announced = True
            case events.Chunk(role="agent") as chunk if text := events.text_of(chunk.block):
                self._hear_text(chunk, text)
            case events.MessageChange(role="agent") as message:
                self._hear_text(message, content.Message("agent", message.blocks or []).text)
            case events.Subagent() as subagent if subagent.child not in self._subagents:
                self._subagents.add(subagent.child)
                if all(call.usual_name != "task" for call in self._open_calls(subagent.session)):
                    title = at(str, subagent.fields, "title")
                    call = ToolCall(self.now, True, title, "task", "think", "completed")
                    call.is_subagent = True
                    self.calls[content.ToolCall(subagent.child)] = call
            case events.TerminalChange() as news:
                self._follow_terminal(exchange, news)
            case events.AskPermission(tool=change):
                self._permissions[exchange] = Permission(self.now)
                self._change_call(change).permissions.append(self._permissions[exchange])
            case events.FileAccess(session, path, writes, text):
                kind, calls = "edit" if writes else "read", self._open_calls(session)
                self.effects[exchange] = Effect(kind, self._relative(path), self.now, calls, text)
            case events.RunCommand(session, argv):
                calls = self._open_calls(session)
                self.effects[exchange] = Effect("execute", command_line(argv), self.now, calls)
            case events.UseTerminal(_, terminal, True) if effect := self._terminals.get(terminal):
                effect.killed |= effect.done is None

    def _hear_text(self, part: events.MessagePart, text: str) -> None:
        turn = next(reversed(self.replies), None)  # even if it has ended
        if turn and turn.session == part.session:
            self.replies[turn].add(part)
            self.said.append((self.now, text))

    def _follow_terminal(self, exchange: Exchange, news: events.TerminalChange) -> None:
        if news.terminal not in self._terminals:
            calls = self._open_calls(news.session)
            effect = Effect("execute", "", self.now, calls, terminal=news.terminal, by_agent=True)
            self.effects[exchange] = self._terminals[news.terminal] = effect
        effect, printed = self._terminals[news.terminal], self._printed[news.terminal]
        effect.target = news.command or effect.target
        printed[0 if news.replaces else len(printed) :] = news.output
        if news.output or news.code is not None:
            effect.acted = effect.acted or self.now
        if news.exited and effect.done is None:
            effect.done, effect.failed = self.now, self.now if news.code else None

    def _hear_answer(self, exchange: Exchange, answer: Answer) -> None:
        meaning, effect = answer.meaning, self.effects.get(exchange)
        if permission := self._permissions.get(exchange):
            permission.answered = self.now
            permission.granted = isinstance(meaning, events.Decision) and meaning.granted
        elif effect and answer.error:
            effect.failed = self.now
        elif effect and isinstance(meaning, events.TerminalState):
            effect.terminal, self._terminals[meaning.terminal] = meaning.terminal, effect
        elif effect:
            effect.done = self.now
        elif isinstance(meaning, events.TerminalState) and meaning.terminal in self._terminals:
            effect = self._terminals[meaning.terminal]
            effect.content = meaning.output or effect.content
            if meaning.exited and effect.done is None:  # only the first word of the exit counts
                effect.done = self.now
                effect.failed = self.now if meaning.code != 0 and not effect.killed else None

    def _open_calls(self, session: str | None) -> list[ToolCall]:
        return [self.calls[folded] for folded, its in self._open.items() if its == session]

    def _change_call(self, change: events.ToolChange) -> ToolCall:
        known = self._sessions[change.session] if change.id else content.Content()
        folded = known.change_call(change)
        call = self.calls.setdefault(folded, ToolCall(self.now))
        self._describe(call, folded.fields)
        call.printed += at(str, change.changes, "_meta", "terminal_output_delta", "data")
        call.status = folded.status
        if call.status == "in_progress":
            call.started = call.started or self.now
        if folded.is_open and change.id:
            self._open[folded] = change.session
        elif call.status not in ("pending", "in_progress"):
            call.ended = call.ended or self.now
            self._open.pop(folded, None)
        return call

    def _describe(self, call: ToolCall, fields: Json) -> None:
        """What an update blanks or replaces has still happened, so it is kept."""
        call.title = at(str, fields, "title") or call.title
        call.name = at(str, fields, "name") or call.name
        call.stated_kind = at(str, fields, "kind") or call.stated_kind
        shown, given = at(list, fields, "content"), at(dict, fields, "rawInput")
        paths = [at(str, item, "path") for item in at(list, fields, "locations") + shown]
        paths += [at(str, given, key) for key in _PATH_KEYS]
        for changed in (each for item in shown for each in at(list, item, "changes")):
            deletes = at(str, changed, "operation") == "delete"
            call.diffs[self._relative(at(str, changed, "path"))] = "delete" if deletes else "edit"
            paths.append(at(str, changed, "path"))
        call.paths = list(dict.fromkeys(call.paths + [self._relative(p) for p in paths if p]))
        words = [*map(str, at(list, given, "command"))]
        if line := at(str, given, "command"):
            words = [" ".join([line, *(shlex.quote(str(a)) for a in at(list, given, "args"))])]
        call.command = command_line(words) if words else call.command
        call.terminals |= {at(str, item, "terminalId") for item in shown} - {""}
        if shown:
            call.content = "\n".join(filter(None, (at(str, c, "content", "text") for c in shown)))
        raw = fields.get("rawOutput")
        call.raw_output = at(str, raw) or at(str, raw, "output") or call.raw_output
        call.exit_code = next(_exit_codes(fields), call.exit_code)
        call.usual_name = call.usual_name or _usual_name(call, fields)

    def _relative(self, path: str) -> str:
        return tidy_path(path).removeprefix(self.cwd.rstrip("/") + "/")


def _exit_codes(fields: Json) -> Iterator[int]:
    raw, meta = at(dict, fields, "rawOutput"), at(dict, fields, "_meta")
    for place in (raw, at(dict, raw, "metadata"), meta, at(dict, meta, "terminal_exit")):
        for key, value in place.items():
            if type(value) is int and fold(key) in ("exit", "exitcode", "returncode"):
                yield value


def _usual_name(call: ToolCall, fields: Json) -> str | None:
    """Agents put a tool's name in `_meta`, at the start of the call's id, or in its first title."""
    names = [call.name or "", at(str, fields, "_meta", "toolName")]
    names += [at(str, fields, "_meta", "claudeCode", "toolName")]
    names += at(str, fields, "toolCallId").split("__")[:-1]
    names += ["task"] * ("subagent_type" in at(dict, fields, "rawInput"))
    names += [call.title] * (call.kind != "execute")
    names += call.title.split()[:1] * (call.kind in ("read", "search") and not call.name)
    return next((_USUAL_NAMES[fold(name)] for name in names if fold(name) in _USUAL_NAMES), None)
