"""The steps that play a stretch of a scene.

Chunks become `say`, and a tool call one `tool` where it began. What those would smooth over, and
so perhaps hide the cause of a bug, stays as it was sent.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from itertools import pairwise
from typing import Any, cast

import msgspec

from acpsim import steps
from acpsim._agent.replay.recording import Entry
from acpsim._agent.replay.scripting.text import Block, Lines
from acpsim._base.errors import InputError
from acpsim._protocol import events
from acpsim._protocol.dialect import Dialect
from acpsim._protocol.events import field, session_of, text_of
from acpsim._rpc.codec import encode
from acpsim._rpc.messages import Json
from acpsim._traffic.content import Content, ToolCall

_PLACEHOLDER = re.compile(r"\{(?=\{ *[\w.-]+ *\}\})")
_TOOL_FIELDS = ("kind", "name", "toolCallId", "locations", "rawInput", "rawOutput", "_meta")


class Survey(msgspec.Struct):
    """What spans the stretches. `odd` has the `id()` of each event with a finding of the judge."""

    odd: Container[int]
    told: set[str] = set()  # the kinds of news that the script has an example of
    left_out: dict[str, None] = {}  # those that came again
    reads: dict[str, None] = {}
    commands: list[Any] = []


class Stretch:
    def __init__(
        self, entries: list[Entry], dialect: Dialect, session: str | None, cwd: str, survey: Survey
    ) -> None:
        self._entries, self._dialect = entries, dialect
        self._session, self._cwd = session, cwd
        self._whole, self._odd = survey, survey.odd
        self._calls: dict[ToolCall, list[Entry]] = defaultdict(list)
        self._call_of: dict[Entry, ToolCall] = {}
        self._killed: set[str] = set()
        self._has_commands = False  # that the client runs
        self._look_ahead()

    def steps(self) -> Lines:
        found, chunks = Lines(), list[events.Chunk]()
        tools = {call: tool for call in self._calls if (tool := self._tool(call))}
        running: dict[ToolCall, Block] = {}
        for entry in self._entries:
            meaning, call = entry.meaning, self._call_of.get(entry)
            if isinstance(meaning, events.Chunk) and self._is_plain(entry, meaning):
                if chunks and _message_of(chunks[-1]) != _message_of(meaning):
                    found += _says(chunks)
                chunks.append(meaning)
                continue
            new = []
            if call not in tools or call is None:
                new = list(self._other(entry))
            elif entry is self._calls[call][0]:
                new, running[call] = [Block(tool=tools[call])], tools[call]
            if len(running) == 1 and new and call is None and self._is_work(entry):
                next(iter(running.values())).setdefault("do", Lines()).extend(new)
            elif new:
                found += [*_says(chunks), *new]
            if call and entry is self._calls[call][-1]:
                running.pop(call, None)
        return Lines([*found, *_says(chunks)])

    def _look_ahead(self) -> None:
        content = Content()
        for entry in self._entries:
            meaning = entry.meaning
            if entry.kind != "send" or (meaning and meaning.session != self._session):
                continue
            change = meaning.tool if isinstance(meaning, events.AskPermission) else meaning
            if isinstance(change, events.ToolChange) and change.id:
                known = content.calls_by_id.get(change.id)
                call = known if known and change is not meaning else content.change_call(change)
                self._calls[call].append(entry)
                self._call_of[entry] = call
            elif isinstance(meaning, events.UseTerminal) and meaning.kills:
                self._killed.add(meaning.terminal)
            self._has_commands |= isinstance(meaning, events.RunCommand)

    def _is_plain(self, entry: Entry, chunk: events.Chunk) -> bool:
        is_ours = chunk.session == self._session and id(entry.event) not in self._odd
        is_text = chunk.role != "user" and text_of(chunk.block) is not None
        return is_ours and is_text

    def _is_work(self, entry: Entry) -> bool:
        """Whether it belongs within the tool call that is open."""
        return isinstance(
            entry.meaning, events.FileAccess | events.RunCommand | events.TerminalChange
        )

    def _tool(self, call: ToolCall) -> Block | None:
        entries, fields = self._calls[call], dict(call.fields)
        first = entries[0].meaning
        asks = [entry for entry in entries if isinstance(entry.meaning, events.AskPermission)]
        is_announced = isinstance(first, events.ToolChange) and "title" in first.fields
        is_announced &= getattr(first, "begins", False) or self._dialect.version > 1
        if not is_announced or asks[1:] or any(id(entry.event) in self._odd for entry in entries):
            return None
        tool = Block(title=fields.pop("title", None))
        tool |= {key: fields.pop(key) for key in _TOOL_FIELDS if key in fields}
        if fields.pop("status", None) != "completed":
            tool["status"] = call.status
        if type(content := fields.pop("content", [])) is not list:
            return None
        if self._has_commands:  # `run` adds its own
            content = [item for item in content if field(str, item, "type") != "terminal"]
        match content:
            case [{"type": "content", "content": {"type": "text", "text": str(text)}}]:
                tool["output"] = text
            case [_, *_]:
                tool["content"] = content
        for key in ("locations", "content"):
            if type(tool.get(key)) is list:
                tool[key] = [self._with_relative_path(item) for item in tool[key]]
        if fields or not _takes(steps.tool, tool):
            return None
        for entry in asks:
            asked = cast(events.AskPermission, entry.meaning)
            preview = field(list, asked.tool.fields, "content")
            if _was_refused(entry):  # `ask` would put its own words in place of the agent's
                tool["do"] = Lines([self._as_sent(entry)])
            elif any(field(str, one, "type") == "diff" and one not in content for one in preview):
                tool["do"] = Lines(self._other(entry))
            else:
                tool["options"] = asked.options
        return tool

    def _other(self, entry: Entry) -> Iterator[Block]:
        if entry.kind == "raw":
            try:
                yield from (Block(raw=text) for text in _apart(entry.data.decode()))
            except UnicodeDecodeError:
                yield Block(raw=entry.data)
        elif entry.kind == "eof":
            yield Block(closeStdout=True)
        elif entry.kind == "exit":
            last_words = [e.data for e in self._entries if e.kind == "stderr"][-1:]
            yield from (Block(stderr=text) for words in last_words for text in _apart(words))
            yield Block(crash=1 if entry.data is None else entry.data)
        elif entry.kind == "send" and id(entry.event) in self._odd:
            yield self._as_sent(entry)
        elif entry.kind == "send" and not self._is_implied(entry):
            yield self._named_step(entry) or self._as_sent(entry)

    def _is_implied(self, entry: Entry) -> bool:
        """Whether the fake agent sends it by itself, or the script has its like already."""
        if "requestId" in field(dict, entry.data, "params") and "id" not in entry.data:
            return True  # it withdraws a request, by an id that will differ
        match entry.meaning:
            case events.UseTerminal():
                return True
            case events.WorkState() | events.MessageChange(role="user"):
                return entry.turn is not None
            case events.Update(fields={"availableCommands": list(commands)}, session=self._session):
                self._whole.commands = self._whole.commands or commands
                if commands == self._whole.commands:
                    return True
        if kind := _kind_of_news(entry):
            if is_told := kind in self._whole.told:
                self._whole.left_out[kind] = None
            self._whole.told.add(kind)
            return is_told
        return False

    def _named_step(self, entry: Entry) -> Block | None:
        params, meaning = field(dict, entry.data, "params"), entry.meaning
        failed = entry.response and "error" in entry.response.data
        if failed or not meaning or meaning.session != self._session:
            return None
        maker: Callable[..., steps.Step]
        match meaning:
            case events.AskPermission(tool=tool, options=options) if "title" in tool.fields:
                name, maker, args = "ask", steps.ask, Block(tool.fields, options=options)
            case events.FileAccess(path=path, writes=True, content=content):
                name, maker = "writeFile", steps.write_file
                args = Block(path=self._relative(path), content=content)
            case events.FileAccess(path=path):
                name, maker, args = "readFile", steps.read_file, Block(path=self._relative(path))
                args |= {key: params[key] for key in ("line", "limit") if params.get(key)}
                self._whole.reads[args["path"]] = None
            case events.RunCommand(argv=argv):
                name, maker, args = "run", steps.run, Block(command=argv)
                if (cwd := self._relative(field(str, params, "cwd"))) not in ("", "."):
                    args["cwd"] = cwd
                if variables := field(list, params, "env"):
                    args["env"] = {field(str, v, "name"): field(str, v, "value") for v in variables}
                created = field(str, entry.response and entry.response.data, "result", "terminalId")
                args |= {"killAfter": 1} if created in self._killed else {}
            case events.Update(kind="plan", fields={"entries": [_, *_] as plan}):
                return Block(plan=Lines(plan)) if not _has_placeholder(plan) else None
            case _:
                return None
        return Block({name: args}) if _takes(maker, args) else None

    def _as_sent(self, entry: Entry) -> Block:
        method, params = entry.data["method"], entry.data.get("params")
        is_ours = self._session is not None and session_of(params) == self._session
        if is_ours and method in self._dialect.methods:
            params = {key: value for key, value in params.items() if key != "sessionId"}
            is_update = isinstance(entry.meaning, events.Update) and entry.meaning.kind
            if is_update and "id" not in entry.data and params.keys() == {"update"}:
                return Block(update=params if "update" in params["update"] else params["update"])
        call = {"method": method} | ({} if params is None else {"params": params})
        return Block({"request" if "id" in entry.data else "notify": call})

    def _with_relative_path(self, item: Any) -> Any:
        return item | {"path": self._relative(path)} if (path := field(str, item, "path")) else item

    def _relative(self, path: str) -> str:
        """So that the script plays in any project, on any system."""
        rest = path.removeprefix(self._cwd)
        if rest == path or rest[:1] not in "/\\":
            return path
        return (rest[1:].replace("\\", "/") if rest[:1] == "\\" else rest[1:]) or "."


def _says(chunks: list[events.Chunk]) -> list[Block]:
    """The steps for the chunks of one message, which it takes out of the list."""
    texts = [text for chunk in chunks if (text := text_of(chunk.block))]
    name = "think" if chunks and chunks[0].role == "thought" else "say"
    more: Json = {"chunkSize": -(-sum(map(len, texts)) // len(texts))} if texts[1:] else {}
    for key, kind in (("messageId", str), ("_meta", dict)):
        values = [field(kind, chunk.fields, key) for chunk in chunks]
        if values and values[0] and values.count(values[0]) == len(values):
            more[key] = values[0]
    chunks.clear()
    return [Block({name: text} | more) for text in _apart("".join(texts))]


def _apart(text: str) -> list[str]:
    """The text in pieces, none of which has what looks like a placeholder."""
    cuts = [0, *(found.end() for found in _PLACEHOLDER.finditer(text)), len(text)]
    return [text[start:end] for start, end in pairwise(cuts) if start < end]


def _message_of(chunk: events.Chunk) -> object:
    return chunk.role, chunk.fields.get("messageId")


def _kind_of_news(entry: Entry) -> str | None:
    """For a notification that is no part of the conversation, what makes it alike to others."""
    if entry.meaning is None and "id" not in entry.data:
        return str(entry.data["method"])
    if type(news := entry.meaning) is not events.Update or not news.kind.endswith("_update"):
        return None
    is_a_change = any(key.endswith("Id") or key in ("plan", "configOptions") for key in news.fields)
    return None if is_a_change else news.kind


def _was_refused(asking: Entry) -> bool:
    decision = asking.response and asking.response.meaning
    was_cancelled = asking.turn and asking.turn.cancelled
    return bool(asking.response and not was_cancelled and not getattr(decision, "granted", False))


def _has_placeholder(value: Any) -> bool:
    return bool(_PLACEHOLDER.search(encode(value).decode()))


def _takes(maker: Callable[..., steps.Step], args: Json) -> bool:
    """Whether the step can be made of these, and would send them unchanged."""
    try:
        maker(**{"kill_after" if key == "killAfter" else key: v for key, v in args.items()})
    except (InputError, TypeError):
        return False
    return not _has_placeholder(args)
