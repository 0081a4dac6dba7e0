"""What a scripted agent can do, as data.

Each function returns a `Step`. Relative paths resolve against the session's `cwd`. In the text of
a step, `{{prompt}}`, `{{1}}`, `{{result}}`, `{{session.mode}}` and their like are filled in once,
unless a function returned the step: what a function computed stays as it is.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypedDict, Unpack, get_args

import msgspec

from acpsim._base.errors import INTERNAL_ERROR, InputError, shorten, suggestion
from acpsim._base.names import camel_case
from acpsim._protocol.events import StopReason, ToolKind, ToolStatus
from acpsim._rpc.codec import encode

__all__ = [
    "Session",
    "Step",
    "Turn",
    "ask",
    "close_stdout",
    "crash",
    "elicit",
    "fail",
    "hang",
    "notify",
    "parallel",
    "pause_stdin",
    "plan",
    "raw",
    "read_file",
    "repeat",
    "request",
    "run",
    "say",
    "sleep",
    "stderr",
    "stop",
    "think",
    "tool",
    "update",
    "wait",
    "write_file",
]

_TOOL_FIELDS = ("toolCallId", "content", "locations", "rawInput", "rawOutput", "_meta")


class _ToolFields(TypedDict, total=False):
    tool_call_id: str
    content: list[dict[str, Any]]
    locations: list[dict[str, Any]]
    raw_input: Any
    raw_output: Any
    _meta: dict[str, Any]


class _AskFields(_ToolFields, total=False):
    kind: ToolKind
    name: str
    status: ToolStatus


class Step(msgspec.Struct, frozen=True):
    """One thing that the agent does: the name of the function that made it, and its arguments."""

    name: str
    args: dict[str, Any]

    def __repr__(self) -> str:
        given = (f"{k}={shorten(repr(v))}" for k, v in self.args.items() if v not in (None, {}, ()))
        return f"{self.name}({', '.join(given)})"


Steps: TypeAlias = "Step | str | Sequence[Steps]"


class Session(Protocol):
    """The session that a turn belongs to."""

    @property
    def id(self) -> str:
        """The session's id."""

    @property
    def cwd(self) -> str:
        """Its working directory."""

    @property
    def mode(self) -> str | None:
        """Its mode, or None if the agent offers none."""

    @property
    def config(self) -> Mapping[str, Any]:
        """Each config option's current value, by id."""


class Turn(Protocol):
    """What a script's function is given. In a hook, `text` is empty unless the call is a prompt."""

    @property
    def text(self) -> str:
        """The prompt's text blocks, joined with a newline."""

    @property
    def blocks(self) -> list[dict[str, Any]]:
        """The prompt's content blocks."""

    @property
    def params(self) -> Any:
        """The params of the call that is being answered."""

    @property
    def match(self) -> Any:
        """What the rule's matcher gave: for a pattern, the `re.Match`."""

    @property
    def number(self) -> int:
        """Which prompt of its session this is, from 1."""

    @property
    def session(self) -> Session:
        """The session. In a hook whose call has none, reading this is an error."""

    async def do(self, *steps: Steps) -> Any:
        """Play steps, and give the result of the last one.

        Raises RpcError if that was a call which the client refused, or lacks the capability for.
        """


def say(text: str, chunk_size: int | None = None, delay: float = 0) -> Step:
    """Send message text in chunks of `chunk_size` characters, waiting `delay` s before each."""
    return _chunks(say, text, chunk_size, delay)


def think(text: str, chunk_size: int | None = None, delay: float = 0) -> Step:
    """Send a thought, as `say` sends a message."""
    return _chunks(think, text, chunk_size, delay)


def plan(*entries: str | dict[str, Any]) -> Step:
    """Send the whole plan. An entry is a text, or a dict; by default it is pending and medium."""
    if len(entries) == 1 and isinstance(entries[0], list | tuple):
        entries = tuple(entries[0])
    whole = []
    for entry in entries:
        _expect(plan, "an entry", entry, str, dict)
        given = {"content": entry} if isinstance(entry, str) else entry
        whole.append({"priority": "medium", "status": "pending", **given})
    return _step(plan, entries=_json(plan, whole))


def update(update: dict[str, Any]) -> Step:
    """Send any `session/update`, unchecked. A kind that the client lacks is not sent."""
    if not isinstance(update, dict) or "sessionUpdate" not in update:
        raise InputError(f"update takes a dict with a 'sessionUpdate' key, not {_show(update)}")
    return Step("update", {"update": _json("update", update)})


def tool(
    title: str,
    *,
    kind: ToolKind = "other",
    name: str | None = None,
    ask: bool = False,
    do: Steps = (),
    status: ToolStatus = "completed",
    output: str | None = None,
    **fields: Unpack[_ToolFields],
) -> Step:
    """A tool call: pending, a permission request if `ask`, in progress while `do` plays, `status`.

    A refusal skips `do` and fails the call, as does a step in `do` that fails. `output` is text
    for its content. `fields` are ACP's others, such as `locations` and `raw_input`. The result is
    whether it did not fail.
    """
    _expect(tool, "title", title, str)
    _expect(tool, "name", name, str, None)
    _expect(tool, "ask", ask, bool)
    _expect(tool, "output", output, str, None)
    _choose(tool, "kind", kind, get_args(ToolKind))
    _choose(tool, "status", status, get_args(ToolStatus))
    given = {"title": title, "kind": kind, "name": name, "ask": ask, "status": status}
    return _step(tool, **given, do=_flatten(do), output=output, fields=_tool_fields(tool, fields))


def ask(
    title: str = "May I go on?",
    options: list[dict[str, Any]] | None = None,
    **fields: Unpack[_AskFields],
) -> Step:
    """Request a permission, by default with the options `allow` and `reject`.

    `fields` describe the tool call. The result is the chosen option's id, as a text that is true
    only if that option allows. The outcome `cancelled` cancels the turn. In a tool's `do`, a
    refusal fails the tool.
    """
    _expect(ask, "title", title, str)
    _expect(ask, "options", options, list, None)
    spelt = _tool_fields(ask, fields, "kind", "name", "status")
    return _step(ask, title=title, options=_json(ask, options), fields=spelt)


def read_file(path: str, line: int | None = None, limit: int | None = None) -> Step:
    """Read a file through the client. The result is its text."""
    _expect(read_file, "path", path, str)
    _at_least(read_file, "line", line, 0, int, None)
    _at_least(read_file, "limit", limit, 0, int, None)
    return _step(read_file, path=path, line=line, limit=limit)


def write_file(path: str, content: str) -> Step:
    """Write a file through the client."""
    _expect(write_file, "path", path, str)
    _expect(write_file, "content", content, str)
    return _step(write_file, path=path, content=content)


def run(
    command: str | list[str],
    args: list[str] | None = None,
    *,
    cwd: str | None = None,
    env: dict[str, str] | None = None,
    output_byte_limit: int | None = None,
    kill_after: float | None = None,
) -> Step:
    """Have the client run a command in a terminal: create, wait, read the output, release.

    Without `args`, a `command` text is split as a shell would, before placeholders are filled in.
    With `kill_after`, a command that still runs after that many seconds is killed. The result is
    the output. In a tool's `do`, an exit code other than 0 fails the tool.
    """
    import shlex

    _expect(run, "command", command, str, list)
    _expect(run, "args", args, list, None)
    _expect(run, "cwd", cwd, str, None)
    _expect(run, "env", env, dict, None)
    _at_least(run, "output_byte_limit", output_byte_limit, 0, int, None)
    _at_least(run, "kill_after", kill_after, 0, int, float, None)
    if isinstance(command, list):
        argv = command + (args or [])
    else:
        try:
            argv = shlex.split(command) if args is None else [command, *args]
        except ValueError as error:
            raise InputError(f"run: cannot split {_show(command)}: {error}") from None
    if not argv:
        raise InputError("run: the command is empty")
    for word in (*argv, *(env or {}), *(env or {}).values()):
        _expect(run, "each argument and variable", word, str)
    limits = {"output_byte_limit": output_byte_limit, "kill_after": kill_after}
    return _step(run, argv=argv, cwd=cwd, env=env, **limits)


def elicit(message: str, schema: dict[str, Any] | None = None, url: str | None = None) -> Step:
    """Ask the user to fill in a form (`schema`) or to visit a `url`.

    The result is the client's whole answer, with its `action` and any `content`.
    """
    _expect(elicit, "message", message, str)
    _expect(elicit, "schema", schema, dict, None)
    _expect(elicit, "url", url, str, None)
    if schema is not None and url is not None:
        raise InputError("elicit takes a schema or a url, not both")
    return _step(elicit, message=message, schema=_json(elicit, schema), url=url)


def request(method: str, params: Any = None) -> Step:
    """Send any request, whatever the client advertised, and wait for its result or its error.

    `params` go as given; for one of ACP's own methods a missing `sessionId` is added.
    """
    _expect(request, "method", method, str)
    return _step(request, method=method, params=_json(request, params))


def notify(method: str, params: Any = None) -> Step:
    """Send any notification, as `request` sends a request."""
    _expect(notify, "method", method, str)
    return _step(notify, method=method, params=_json(notify, params))


def sleep(seconds: float) -> Step:
    """Wait, by the event loop's clock."""
    _at_least(sleep, "seconds", seconds, 0, int, float)
    return _step(sleep, seconds=seconds)


def wait(gate: str) -> Step:
    """Wait until the test calls `agent.release(gate)`. A gate that was released stays open."""
    _expect(wait, "gate", gate, str)
    return _step(wait, gate=gate)


def hang() -> Step:
    """Do nothing until the turn or the request is cancelled."""
    return _step(hang)


def parallel(*branches: Steps) -> Step:
    """Play each branch, a step or a list of steps, at once. Ends when all of them have."""
    return _step(parallel, branches=tuple(_flatten(branch) for branch in branches))


def repeat(times: int | None, *steps: Steps) -> Step:
    """Play the steps `times` times; with None, until the turn is cancelled."""
    _at_least(repeat, "times", times, 0, int, None)
    return _step(repeat, times=times, steps=_flatten(steps))


def stop(reason: StopReason = "end_turn", **fields: Any) -> Step:
    """End the turn now. `fields`, such as `usage` or `_meta`, join the result as they are spelt."""
    _choose(stop, "reason", reason, get_args(StopReason))
    return _step(stop, reason=reason, fields=_json(stop, fields))


def fail(message: str, code: int = INTERNAL_ERROR, data: Any = None) -> Step:
    """Answer the request with an error now."""
    _expect(fail, "message", message, str)
    _expect(fail, "code", code, int)
    return _step(fail, message=message, code=code, data=_json(fail, data))


def crash(code: int = 1) -> Step:
    """End the process, once what earlier steps wrote has gone into the pipe."""
    _expect(crash, "code", code, int)
    return _step(crash, code=code)


def stderr(text: str) -> Step:
    """Write text to stderr, as it is. Blocks while that pipe is full, as a real process does."""
    _expect(stderr, "text", text, str)
    return _step(stderr, text=text)


def raw(data: bytes | str) -> Step:
    """Write to stdout as given, with no newline added."""
    _expect(raw, "data", data, bytes, str)
    return _step(raw, data=data)


def close_stdout() -> Step:
    """Close stdout, while the process lives on. What it writes afterwards is lost."""
    return _step(close_stdout)


def pause_stdin(seconds: float) -> Step:
    """Leave stdin unread for a while. The steps after this one go on at once."""
    _at_least(pause_stdin, "seconds", seconds, 0, int, float)
    return _step(pause_stdin, seconds=seconds)


_Maker: TypeAlias = Callable[..., Step] | str


def _flatten(steps: Any) -> tuple[Step, ...]:
    """A step, a text to say, or lists of them, as a flat tuple."""
    if isinstance(steps, Step):
        return (steps,)
    if isinstance(steps, str):
        return (say(steps),)
    if isinstance(steps, list | tuple):
        return tuple(step for item in steps for step in _flatten(item))
    if getattr(steps, "__module__", None) == __name__ and callable(steps):
        raise InputError(f"{steps.__name__} must be called to make a step: {steps.__name__}(…)")
    raise InputError(f"{_show(steps)} is no step; use a text, or a function of acpsim.steps")


def _step(maker: Callable[..., Step], /, **args: Any) -> Step:
    return Step(maker.__name__, args)


def _chunks(maker: Callable[..., Step], text: str, chunk_size: int | None, delay: float) -> Step:
    _expect(maker, "text", text, str)
    _at_least(maker, "chunk_size", chunk_size, 1, int, None)
    _at_least(maker, "delay", delay, 0, int, float)
    return _step(maker, text=text, chunk_size=chunk_size, delay=delay)


def _tool_fields(maker: _Maker, fields: Mapping[str, Any], *more: str) -> dict[str, Any]:
    spelt = {camel_case(key): value for key, value in fields.items()}
    for key, value in spelt.items():
        _choose(maker, "field", key, _TOOL_FIELDS + more)
        if key in ("content", "locations"):
            _expect(maker, key, value, list)
    _json(maker, spelt)
    return spelt


def _expect(maker: _Maker, what: str, value: object, *kinds: type | None) -> None:
    types = tuple(kind or type(None) for kind in kinds)
    if not isinstance(value, types) or (isinstance(value, bool) and bool not in types):
        wanted = " or ".join(kind.__name__ for kind in kinds if kind)
        raise InputError(f"{_name(maker)}: {what} must be {wanted}, not {_show(value)}")


def _at_least(maker: _Maker, what: str, value: Any, least: int, *kinds: type | None) -> None:
    _expect(maker, what, value, *kinds)
    if value is not None and not least <= value < math.inf:
        raise InputError(f"{_name(maker)}: {what} must be finite and at least {least}, not {value}")


def _choose(maker: _Maker, what: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(
            f"{_name(maker)}: unknown {what} {_show(value)}{suggestion(value, choices)}"
        )


def _json(maker: _Maker, value: Any) -> Any:
    try:
        encode(value)
    except (TypeError, RecursionError) as error:
        raise InputError(
            f"{_name(maker)}: {_show(value)} cannot be sent as JSON: {error}"
        ) from None
    return value


def _name(maker: _Maker) -> str:
    return maker if isinstance(maker, str) else maker.__name__


def _show(value: object) -> str:
    return shorten(repr(value))
