"""One process's link to its client: the state that steps and methods work on."""

from __future__ import annotations

from itertools import count
from typing import TYPE_CHECKING, Any

import msgspec

from acpsim._agent.mischief import Mischief
from acpsim._agent.options import Options
from acpsim._agent.output import Output
from acpsim._agent.scheduler import Scheduler, Signal
from acpsim._agent.shared import Shared
from acpsim._agent.store import Session
from acpsim._base.runtime import Cancel
from acpsim._process.child import Child
from acpsim._rpc.messages import Json, RequestId
from acpsim._rpc.peer import Peer
from acpsim._traffic.events import ProcessLog

if TYPE_CHECKING:
    from acpsim._agent.context import Context

# What a conversation consists of. Other updates describe a moment, and a load does not repeat them.
_HISTORY_KINDS = (
    "agent_message_chunk",
    "user_message_chunk",
    "agent_thought_chunk",
    "tool_call",
    "tool_call_update",
    "plan",
)


class Task(msgspec.Struct, eq=False):
    """A user's async function that is running. It is idle while all it does is wait for steps."""

    cancel: Cancel | None = None
    idle: int = 0


class Link:
    def __init__(
        self,
        shared: Shared,
        child: Child,
        log: ProcessLog,
        spawn: int,
    ) -> None:
        self.shared = shared
        self.child = child
        self.mischief = Mischief(shared.faults + shared.chaos, spawn, shared.fired)
        self.scheduler = Scheduler(child.loop.now, lambda bug: child.exit(1, bug))
        self.output = Output(child, log, self.scheduler, self.mischief)
        self.peer = Peer(self.output.send)
        self.take_options()

        self.capabilities: Json = {}
        self.authenticated = False
        self.sessions: dict[str, Session] = {}
        self.turns: dict[str, list[Context]] = {}
        self.gates: dict[str, Signal] = {}
        self.tasks: dict[Task, None] = {}
        self.input_pauses = 0
        self.input_ended = False

        if self.mischief.wire.ids != "counted":
            self._counted = self.peer.next_id
            self._used_ids: set[RequestId] = set()
            self.peer.next_id = self._odd_id

    def take_options(self) -> None:
        options, forced = self.shared.options, self.mischief.options
        self.options: Options = msgspec.structs.replace(options, **forced) if forced else options

    def request(self, method: str, params: Any) -> tuple[RequestId, Signal]:
        """Send a request. The signal is set to `(result, error)`."""
        answered = Signal()
        return self.peer.request(method, params, lambda *pair: answered.set(pair)), answered

    def remember(self, session: Session, update: Json, line: bytes) -> None:
        """Keep an update for `session/load` to replay."""
        kept = self.options.load_session and update.get("sessionUpdate") in _HISTORY_KINDS
        if kept and self.output.exit_code is None:
            self.shared.store.remember(session, line)

    def _odd_id(self) -> RequestId:
        style, pending = self.mischief.wire.ids, self.peer.outgoing
        if style == "uuid":
            self.mischief.took_effect("ids")
            return f"ac951300-0000-4000-8000-{self._counted():012x}"
        if style == "colliding":
            for request_id, call in self.peer.incoming.items():
                if call.method == "session/prompt" and request_id not in pending:
                    self.mischief.took_effect("ids")
                    return request_id
        free = next(n for n in count() if n not in pending)
        if style == "reused" and free in self._used_ids:
            self.mischief.took_effect("ids")
        self._used_ids.add(free)
        return free
