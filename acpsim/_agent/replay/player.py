"""Plays the agent's side of a recording to a live client.

The client's calls are served as any others are, so hooks and faults play around them. Each claims
an entry of the track as it arrives. One fiber walks the track: it plays the agent's entries, and
waits at the client's.
"""

from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import takewhile
from typing import Any

from acpsim._agent.connection import Connection
from acpsim._agent.replay.comparison import Renaming
from acpsim._agent.replay.recording import Entry, Recording
from acpsim._agent.request import Request
from acpsim._agent.scheduler import Signal, Work
from acpsim._agent.steps.interpreter import answer_to_cancel
from acpsim._agent.turns import CANCELLED
from acpsim._base.errors import Mismatch, RpcError, shorten
from acpsim._protocol.events import Cancel, RunCommand, Update, session_of
from acpsim._rpc.codec import encode
from acpsim._rpc.messages import Json, RequestId, error_from_json
from acpsim._rpc.peer import CANCEL_REQUEST

_INTERRUPTED = "replay/interrupted"
_DEPARTS = "the client departs from the recording"


class Claim:
    """A live call that stands for a recorded one."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.waiting, self.decided = Signal(), Signal()
        self.answered, self.cancelled = Signal(), Signal()

    def recorded_answer(self) -> Work[Any]:
        self.waiting.set()
        if not self.request.call.is_request:
            return None
        yield self.decided
        if self.decided.value == CANCELLED:
            self.request.cancelled_with = CANCELLED
            return (yield from answer_to_cancel(self.request))
        return self.decided.value


class Replay:
    """A spawn plays the recorded process with its number.

    One that follows a crash which the recording lacks is `recovering`: its client will repeat some
    calls and skip others, so it may go on from any recorded call, and may load its session.
    """

    def __init__(self, recording: Recording, connection: Connection) -> None:
        self._connection = connection
        self._store = connection.store
        spawn = self._store.count("replay/spawn")
        number = spawn - self._store.counted(_INTERRUPTED)
        self._recovering = number < spawn or number > len(recording.tracks)
        self._track = recording.tracks[max(1, min(number, len(recording.tracks))) - 1]
        self._unclaimed = deque(entry for entry in self._track if entry.kind == "call")
        self._claims: dict[Entry, Claim] = {}
        self._arrived = Signal()
        self._replies: dict[Entry, Signal] = {}
        self._live_ids: dict[tuple[bool, RequestId], RequestId] = {}
        self._renaming = Renaming()
        self._place = self._furthest = 0
        self._skipped: set[Entry] = set()
        self._withdrawn = {entry.call for entry in self._track if entry.kind == "cancel"}

    def claim(self, request: Request) -> Claim | None:
        """The recorded call that this one stands for; None leaves it to the fake agent."""
        connection, role = self._connection, request.method.role
        request.require_login()
        entry = next((e for e in self._candidates() if not self._difference(e, request)), None)
        if entry is None:
            logs_in = role == "login" and connection.options.require_auth
            recovers = role == "reopen" and self._recovering
            if logs_in or recovers or request.call.method in connection.behaviour.methods:
                return None
            raise Mismatch(self._explain(request))
        self._version = request.version
        self._unclaimed.remove(entry)
        claim = self._claims[entry] = Claim(request)
        self._live_ids[True, entry.data.get("id")] = request.call.id
        if role in ("create", "reopen"):
            self._name_session(entry, request)
        elif role == "cancel":
            self._cancel_hooks(session_of(request.params))
        request.call.on_cancel = partial(self._on_cancel_request, entry, claim)
        self._furthest = max(self._furthest, entry.place)
        self._arrived.set()
        return claim

    def direct(self) -> Work[None]:
        while self._place < len(self._track):
            entry = self._track[self._place]
            self._place += 1
            if entry in self._skipped:
                continue
            if entry.kind == "call":
                yield from self._await_call(entry)
            elif entry.kind == "reply" and entry.call in self._replies:
                yield self._replies[entry.call]
            elif entry.kind == "cancel" and entry.call in self._claims:
                yield self._claims[entry.call].cancelled
            else:
                yield from self._pause_before(entry)
                yield from self._play(entry)

    def on_exit(self) -> None:
        left = self._track[self._place - 1 :]
        if self._unclaimed or any(entry.kind == "answer" for entry in left[1:]):
            self._store.count(_INTERRUPTED)

    def _cancel_hooks(self, session_id: object) -> None:
        """A cancel stops a prompt's hooks as usual. The recording decides once they are over."""
        for claim in list(self._claims.values()):
            request = claim.request
            in_hooks = request.method.role == "prompt" and not claim.waiting.is_set
            if in_hooks and session_of(request.params) == session_id:
                request.cancel(CANCELLED)

    def _on_cancel_request(self, entry: Entry, claim: Claim) -> None:
        if entry not in self._withdrawn:
            error = Mismatch(f"{_DEPARTS} by cancelling its {entry.data['method']}")
            self._connection.child.exit(1, error)
        claim.cancelled.set()

    def _candidates(self) -> Iterator[Entry]:
        """The recorded calls that a live one may stand for, the likeliest first."""
        if self._recovering:
            awaited = self._track[self._place - 1]
            is_due = awaited.kind == "call" and awaited not in self._claims
            if is_due and not self._store.counted(awaited.key):
                yield awaited
            yield from sorted(self._unclaimed, key=lambda entry: self._store.counted(entry.key))
        elif self._unclaimed:
            # Calls with no answer between them may have been made at once, in either order.
            later = (self._track[n] for n in range(self._unclaimed[0].place, len(self._track)))
            for entry in takewhile(lambda entry: entry.kind != "answer", later):
                if (
                    entry.kind == "call"
                    and entry not in self._claims
                    and entry not in self._skipped
                ):
                    yield entry

    def _difference(self, entry: Entry, request: Request) -> str | None:
        method, recorded = entry.data["method"], entry.data.get("params") or {}
        if method != request.call.method or ("id" in entry.data) != request.call.is_request:
            return f"method\n  recorded: {method}\n  received: {shorten(request.call.method)}"
        if request.method.role == "handshake":
            return None  # any client may play the recorded one's part
        live = request.params or {}
        if isinstance(recorded, dict) and isinstance(live, dict) and "cwd" in recorded:
            self._renaming.add_folder(recorded["cwd"], live.get("cwd"))
            recorded = {**recorded, "cwd": live.get("cwd")}
        return self._renaming.difference(recorded, live, f"{method} params")

    def _explain(self, request: Request) -> str:
        method = request.call.method
        nearest = sorted(self._candidates(), key=lambda entry: entry.data["method"] != method)
        if not nearest:
            params = shorten(encode(request.params).decode(), 200)
            return f"{_DEPARTS}, which has no more calls, with {shorten(method)} {params}"
        return f"{_DEPARTS} at {self._difference(nearest[0], request)}"

    def _name_session(self, entry: Entry, request: Request) -> None:
        """Let hooks speak of the session before the recorded answer opens it."""
        params = request.params if isinstance(request.params, dict) else {}
        result = entry.response.data.get("result") if entry.response else None
        session_id = (result if isinstance(result, dict) else {}).get("sessionId")
        if isinstance(session_id := session_id or params.get("sessionId"), str):
            request.known_session = self._connection.find_session(
                session_id, str(params.get("cwd"))
            )

    def _await_call(self, entry: Entry) -> Work[None]:
        while entry not in self._claims:
            if self._recovering and self._furthest > entry.place:
                self._place = min(e.place for e in self._claims if e.place > entry.place)
                return
            self._arrived = Signal()
            yield self._arrived
        claim = self._claims[entry]
        yield (claim.waiting, claim.answered)
        if not claim.waiting.is_set and entry.response:
            self._skip_turn(entry, entry.response)
        if not entry.response:
            self._store.count(entry.key)

    def _skip_turn(self, call: Entry, response: Entry) -> None:
        """A hook has replaced the answer, so leave out what led to it, but not other sessions'."""
        session_id = session_of(call.data.get("params"))
        for entry in self._track[call.place + 1 : response.place]:
            is_cancel = entry.kind == "call" and isinstance(entry.meaning, Cancel)
            if entry.kind == "send" or (is_cancel and entry not in self._claims):
                if session_of(entry.data.get("params")) != session_id:
                    continue
            elif entry.kind in ("call", "reply", "answer") or entry.call not in (None, call):
                continue
            self._skipped.add(entry)
            if is_cancel:
                self._unclaimed.remove(entry)

    def _pause_before(self, entry: Entry) -> Work[None]:
        if self._connection.options.replay_pauses and entry.place:
            yield self._connection.scheduler.timer(
                max(0, entry.at - self._track[entry.place - 1].at)
            )

    def _play(self, entry: Entry) -> Work[None]:
        output = self._connection.output
        if entry.kind == "send":
            self._send(entry, self._renaming.apply(entry.data))
        elif entry.kind == "answer" and entry.call in self._claims:
            claim = self._claims[entry.call]
            claim.decided.set(self._answer(claim.request, self._renaming.apply(entry.data)))
            yield claim.answered
            self._store.count(entry.call.key)
        elif entry.kind == "raw":
            self._connection.send_raw(entry.data)
        elif entry.kind == "stderr":
            yield from output.write_stderr(entry.data)
        elif entry.kind == "eof":
            yield from output.close_stdout()
        elif entry.kind == "exit":
            output.exit(entry.data)
        yield from output.flushed()

    def _answer(self, request: Request, response: Json) -> Any:
        if "error" in response:
            return error_from_json(response["error"])
        result = response["result"]
        if request.method.role == "handshake" and self._connection.options.require_auth:
            return {**result, "authMethods": request.version.auth_methods(self._connection)}
        return result

    def _send(self, entry: Entry, message: Json) -> None:
        connection, method, params = self._connection, message["method"], message.get("params")
        fields = params if isinstance(params, dict) else {}
        if isinstance(named := fields.get("requestId"), str | int):
            fields["requestId"] = self._live_ids.get((method != CANCEL_REQUEST, named), named)
        if "id" in message:
            self._replies[entry] = Signal()
            self._live_ids[False, message["id"]], answered = connection.request(method, params)
            connection.scheduler.start(self._check_reply(entry, answered))
            return
        session = connection.sessions.get(str(fields.get("sessionId")))
        is_update = isinstance(entry.meaning, Update)
        if session and is_update and self._version.is_history(fields["update"]):
            connection.send_update(
                session, {"jsonrpc": "2.0", "method": method, "params": params}, keep=True
            )
        else:
            connection.peer.notify(method, params)

    def _check_reply(self, entry: Entry, answered: Signal) -> Work[None]:
        yield answered
        result, error = answered.value
        if entry.response and (found := self._reply_difference(entry, result, error)):
            raise Mismatch(f"{_DEPARTS} in its answer to {entry.data['method']}, at {found}")
        self._replies[entry].set()

    def _reply_difference(self, entry: Entry, result: Any, error: RpcError | None) -> str | None:
        recorded = entry.response.data if entry.response else {}
        if error and "error" in recorded:
            return None  # clients word their errors differently
        if error or "error" in recorded:
            was = recorded.get("error", recorded.get("result"))
            now = f"error {error}" if error else encode(result).decode()
            return (
                f"result\n  recorded: {shorten(encode(was).decode())}\n  received: {shorten(now)}"
            )
        expected, result = recorded["result"] or {}, result or {}
        if isinstance(entry.meaning, RunCommand) and isinstance(result, dict):
            self._renaming.terminals[str(expected.get("terminalId"))] = result.get("terminalId")
            return None
        return self._renaming.difference(expected, result, "result")
