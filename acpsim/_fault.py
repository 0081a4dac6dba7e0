"""What a fault is made of."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, Protocol, TypeAlias, get_args

import msgspec

from acpsim._base.errors import InputError
from acpsim._process.child import Child
from acpsim._protocol.versions import VERSIONS
from acpsim._rpc.peer import Peer

Legality: TypeAlias = Literal["legal", "unspecified", "illegal"]
Outcome: TypeAlias = Literal["reply", "error", "either"]
Transport: TypeAlias = Literal["stdio", "websocket", "http"]
Moment: TypeAlias = Literal["start", "before", "after", "inside"]
Send: TypeAlias = Callable[[bytes], None]
Shape: TypeAlias = tuple[float, set[int]]

LEGALITIES = get_args(Legality)
TRANSPORTS = get_args(Transport)
NEWEST_EDITION = 2


class Outlet(Protocol):
    """A process's stdout, below every stage."""

    @property
    def unfinished(self) -> bytes:
        """What has been written since the last newline."""

    def write(self, data: bytes) -> None: ...

    def warn(self, text: str) -> None:
        """Write to stderr."""

    def exit(self, code: int) -> None:
        """End the process, once what it has written is in the pipe."""


class Process(msgspec.Struct):
    """What stages may use of their process. `version` is the protocol's that it speaks."""

    output: Outlet
    peer: Peer
    child: Child
    call_later: Callable[[float, Callable[[], None]], None]
    version: int = 1


class Stage:
    """What a fault does that no step can. Each process has an instance of its own.

    A stage defines any of these methods. The first argument is what the agent would do without it,
    and takes the other arguments. The stage calls `fire()` when it takes effect.

    | Method | Is called |
    |---|---|
    | `on_start(start)` | before any input is read |
    | `on_version(agree, version) -> int` | at a handshake, for the version to speak |
    | `on_receive(record, line)` | for each message from the client |
    | `on_send(send, line)`, `on_raw(write, data)` | for each message to it; for a `raw` step |
    | `on_write(shape, data) -> Shape` | for the seconds to wait, and where reads must end |
    | `on_request_id(next_id) -> id` | for the id of each request to the client |
    | `on_answer(answer, call, result)` | for each result |
    | `on_cancel(steps, asking) -> list[Step]` | for what a cancelled turn plays before it ends |
    | `on_options(options) -> Options` | for the agent's options, whenever they are set |
    | `on_shutdown(seconds) -> float` | at the end of stdin, for how long to live on |
    | `on_signal(survives) -> bool` | at a signal other than SIGKILL |
    """

    def __init__(self, setting: Any, fire: Callable[[], None], process: Process) -> None:
        self.setting, self.fire, self.process = setting, fire, process
        self.output, self.peer = process.output, process.peer


class Wire(msgspec.Struct, frozen=True, kw_only=True, repr_omit_defaults=True):
    """The settings of a process that no step can express. The defaults are a healthy agent's.

    | Setting | Meaning |
    |---|---|
    | `line_end` | what ends each message |
    | `piece_size` | write in pieces of this many bytes; a long message gets 256 larger ones |
    | `split_characters` | end a write inside a message's first multi-byte character |
    | `split_seed`, `delay_seed` | end writes, or pause up to 2 ms, at points drawn from a seed |
    | `ids` | request ids: `counted`, `uuid`, `reused` when free, `colliding` with the client's |
    | `on_cancel` | `stop`; `hold` until permissions are answered; `ignore`; `end_turn`; `error` |
    | `null_results` | send `null` for an empty result |
    | `answer_twice` | the method whose answer is repeated |
    | `outlive_shutdown` | ignore signals, and live this many seconds past the end of stdin |
    | `exit_point` | `(moment, n, code)`: exit at `start`, or `before`, `after` or `inside` the
      n-th message, counted from 1 in both directions |
    """

    line_end: bytes = b"\n"
    piece_size: int | None = None
    split_characters: bool = False
    split_seed: int | None = None
    delay_seed: int | None = None
    ids: Literal["counted", "uuid", "reused", "colliding"] = "counted"
    on_cancel: Literal["stop", "hold", "ignore", "end_turn", "error"] = "stop"
    null_results: bool = False
    answer_twice: str | None = None
    outlive_shutdown: float | None = None
    exit_point: tuple[Moment, int, int] | None = None
    _stages: tuple[Any, ...] = ()  # the catalogue's own: pairs of a Stage class and its setting


HEALTHY = Wire()
_HEALTHY_VALUES = msgspec.structs.astuple(HEALTHY)


class Owes(msgspec.Struct, frozen=True, kw_only=True):
    """What `check-client` holds a client to, beyond a fault's `outcome`.

    | Field | Meaning |
    |---|---|
    | `after` | what the client must do to meet the fault: prompt, cancel a turn, load a session,
      or prompt during a turn |
    | `answer` | a method of the agent's requests, and whether it is due a `result` or an `error` |
    | `never_calls` | methods that the client must not call once the fault has fired |
    | `hides` | texts that are no part of the reply, and so are not on its stdout |
    | `shows_with` | pairs of texts: a client that shows the first should show the second |
    | `reports` | the turn went badly with no error. The client exits with another status than 0,
      or prints what it does not print after a healthy turn, such as this word |
    | `ends_first` | it does not wait for the agent's process to end by itself |
    | `ends_agent` | it leaves no process of the agent running |
    | `deadline` | only a deadline of the client's own ends the wait, so a hang is a warning |
    """

    after: Literal["prompt", "cancel", "load", "overlap"] = "prompt"
    answer: tuple[str, Literal["result", "error"]] | None = None
    never_calls: tuple[str, ...] = ()
    hides: tuple[str, ...] = ()
    shows_with: tuple[tuple[str, str], ...] = ()
    reports: str | None = None
    ends_first: bool = False
    ends_agent: bool = False
    deadline: bool = False


class _Checked(msgspec.Struct):
    legality: Legality
    outcome: Outcome
    needs: list[str]
    wire: Wire
    advice: str
    edition: Annotated[int, msgspec.Meta(ge=1)]
    versions: Annotated[list[Literal[VERSIONS]], msgspec.Meta(min_length=1)]  # type: ignore[valid-type]
    transports: Annotated[list[Transport], msgspec.Meta(min_length=1)]


class Fault(msgspec.Struct, frozen=True):
    """A named misbehaviour, made of `hooks`, `wire` settings and agent `options`.

    `outcome` is what a good client reaches: the script's `reply`, an `error`, or `either`. `needs`
    names the client's capabilities without which the fault stays off, and `rule` the judge's rule
    that it breaks. `conflicts` names faults that would undo it. `spawns` counts from 1; None means
    every spawn. A fault has fired once one of its settings took effect or, if it has none, once one
    of its hooks began. `code` is the Python that makes it, for reports to show.

    `advice` is one sentence on why clients usually fail under it, and the cure. `edition` is the
    first edition of the catalogue to hold it. It is for these `versions` of ACP and `transports`.
    """

    name: str
    legality: Legality
    summary: str
    outcome: Outcome = "reply"
    needs: Sequence[str] = ()
    rule: str | None = None
    hooks: Mapping[str, Any] = {}
    wire: Wire = HEALTHY
    options: Mapping[str, Any] = {}
    conflicts: Sequence[str] = ()
    spawns: Sequence[int] | None = None
    code: str | None = None
    advice: str = ""
    edition: int = 1
    versions: Sequence[int] = VERSIONS
    transports: Sequence[Transport] = TRANSPORTS
    _owes: Owes = Owes()

    def __post_init__(self) -> None:
        try:
            wire = msgspec.structs.asdict(self.wire)
            parts = {name: getattr(self, name) for name in _Checked.__struct_fields__}
            msgspec.convert({**parts, "wire": wire}, _Checked)
        except msgspec.ValidationError as error:
            raise InputError(f"fault {self.name!r}: {error}") from None
        spawns = self.spawns
        if spawns is not None and not (
            isinstance(spawns, list | tuple | range)
            and all(type(n) is int and n > 0 for n in spawns)
        ):
            raise InputError(
                f"{self.name}: spawns lists numbers from 1, as [1] does, not {spawns!r}"
            )

    def applies_to(self, spawn: int) -> bool:
        """Whether the fault is on in the process with this number."""
        return self.spawns is None or spawn in self.spawns

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return self.code or f"Fault({self.name!r}, {self.legality!r}, …)"


def changed_settings(wire: Wire) -> dict[str, Any]:
    if wire is HEALTHY:
        return {}
    settings = zip(
        Wire.__struct_fields__, msgspec.structs.astuple(wire), _HEALTHY_VALUES, strict=True
    )
    return {name: value for name, value, healthy in settings if value != healthy}
