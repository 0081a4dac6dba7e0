"""A replay for the recorded client. One fiber plays the agent's entries, and waits at the rest."""

from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import takewhile
from typing import Any

from acpsim._agent.replay.recording import Entry, Recording
from acpsim._agent.replay.stage import Claim, Stage
from acpsim._agent.request import Request
from acpsim._agent.scheduler import Signal, Work
from acpsim._base.errors import RpcError, shorten
from acpsim._protocol.events import Cancel, Handshake, OpenSession, RunCommand, field, session_of
from acpsim._rpc.codec import encode

_INTERRUPTED = "replay/interrupted"


class Strict:
    """A spawn plays the recorded process with its number.

    One that follows a crash which the recording lacks is `recovering`: its client will repeat some
    calls and skip others, so it may go on from any recorded call, and may load its session.
    """

    def __init__(self, recording: Recording, stage: Stage) -> None:
        self._stage, self._renaming = stage, stage.renaming
        self._connection, self._store = stage.connection, stage.connection.store
        spawn = self._store.count("replay/spawn")
        number = spawn - self._store.counted(_INTERRUPTED)
        self._recovering = number < spawn or number > len(recording.tracks)
        track = recording.tracks[max(1, min(number, len(recording.tracks))) - 1]
        self._track, self.protocol_version = track.entries, track.version
        self._unclaimed = deque(entry for entry in self._track if entry.kind == "call")
        self._claims: dict[Entry, Claim] = {}
        self._arrived = Signal()
        self._replies: dict[Entry, Signal] = {}
        self._place = self._furthest = 0
        self._skipped: set[Entry] = set()
        self._withdrawn = {entry.call for entry in self._track if entry.kind == "cancel"}
        # A log may begin after these, and the live client cannot.
        meanings = {type(entry.meaning) for entry in self._unclaimed}
        self._unrecorded = set() if Handshake in meanings else {"handshake", "login", "create"}
        self._renames_session = bool(self._unrecorded) and OpenSession not in meanings

    def claim(self, request: Request) -> Claim | None:
        connection, role = self._connection, request.method.role
        entry = next((e for e in self._candidates() if not self._difference(e, request)), None)
        if entry is None:
            logs_in = role == "login" and connection.options.require_auth
            recovers = role == "reopen" and self._recovering
            is_users = request.call.method in connection.behaviour.methods
            if logs_in or recovers or is_users or (role in self._unrecorded and not self._claims):
                return None
            raise self._stage.depart(self._explain(request))
        self._unclaimed.remove(entry)
        claim = self._claims[entry] = self._stage.claim(entry, request)
        request.call.on_cancel = partial(self._on_cancel_request, entry, claim)
        self._furthest = max(self._furthest, entry.place)
        self._arrived.set()
        return claim

    def direct(self) -> Work[None]:
        while self._place < len(self._track) and not self._stage.mismatch:
            entry = self._track[self._place]
            self._place += 1
            if entry in self._skipped:
                pass
            elif entry.kind == "call":
                yield from self._await_call(entry)
            elif entry.kind == "reply" and entry.call in self._replies:
                yield self._replies[entry.call]
            elif entry.kind == "cancel" and entry.call in self._claims:
                yield self._claims[entry.call].cancelled
            else:
                yield from self._stage.pause(entry)
                yield from self._play(entry)
            for call in entry.ends:
                if call in self._claims:
                    self._store.count(call.key)

    def on_exit(self) -> None:
        if self._unclaimed or any(entry.ends for entry in self._track[self._place :]):
            self._store.count(_INTERRUPTED)

    def _on_cancel_request(self, entry: Entry, claim: Claim) -> None:
        if entry not in self._withdrawn:
            self._stage.depart(f" by cancelling its {entry.data['method']}")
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
        if self._renames_session and (session := session_of(recorded)):
            self._renaming.sessions.setdefault(session, session_of(live) or session)
        if isinstance(recorded, dict) and isinstance(live, dict) and "cwd" in recorded:
            self._renaming.add_folder(recorded["cwd"], live.get("cwd"))
            recorded = {**recorded, "cwd": live.get("cwd")}
        return self._renaming.difference(recorded, live, f"{method} params")

    def _explain(self, request: Request) -> str:
        method = request.call.method
        nearest = sorted(self._candidates(), key=lambda entry: entry.data["method"] != method)
        if not nearest:
            params = shorten(encode(request.params).decode(), 200)
            return f", which has no more calls, with {shorten(method)} {params}"
        return f" at {self._difference(nearest[0], request)}"

    def _await_call(self, entry: Entry) -> Work[None]:
        while entry not in self._claims:
            if self._recovering and self._furthest > entry.place:
                self._place = min(e.place for e in self._claims if e.place > entry.place)
                return
            self._arrived = Signal()
            yield self._arrived
        claim = self._claims[entry]
        yield (claim.waiting, claim.answered)
        if not claim.waiting.is_set and entry.end:
            self._skip_turn(entry, entry.end)
        if not entry.end:
            self._store.count(entry.key)

    def _skip_turn(self, call: Entry, end: Entry) -> None:
        """A hook has replaced the answer, so leave out what led to it, but not other sessions'."""
        session_id = session_of(call.data.get("params"))
        for entry in self._track[call.place + 1 : end.place + 1]:
            is_cancel = entry.kind == "call" and isinstance(entry.meaning, Cancel)
            if entry.kind == "send" or (is_cancel and entry not in self._claims):
                if session_of(entry.data.get("params")) != session_id:
                    continue
            elif entry.kind in ("call", "reply", "answer") or entry.call not in (None, call):
                continue
            self._skipped.add(entry)
            if is_cancel:
                self._unclaimed.remove(entry)

    def _play(self, entry: Entry) -> Work[None]:
        stage, data = self._stage, self._renaming.apply(entry.data)
        if entry.kind == "answer" and entry.call in self._claims:
            yield from stage.answer(self._claims[entry.call], data)
        elif entry.kind == "send" and "id" in data:
            self._replies[entry] = Signal()
            self._connection.scheduler.start(self._check_reply(entry, stage.request(data)[1]))
            yield from self._connection.output.flushed()
        else:
            yield from stage.play(entry, data)

    def _check_reply(self, entry: Entry, answered: Signal) -> Work[None]:
        yield answered
        result, error = answered.value
        if entry.response and (found := self._reply_difference(entry, result, error)):
            self._stage.depart(f" in its answer to {entry.data['method']}, at {found}")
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
            self._renaming.terminals[field(str, expected, "terminalId")] = result.get("terminalId")
            return None
        return self._renaming.difference(expected, result, "result")
