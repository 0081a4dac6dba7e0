"""A replay for any client: a live call plays the scene of the next recorded one of its method."""

from collections import defaultdict, deque
from typing import Any

from acpsim._agent.replay.recording import LOOSE, Entry, Recording
from acpsim._agent.replay.stage import Claim, Stage
from acpsim._agent.request import Request
from acpsim._agent.scheduler import Signal, Work
from acpsim._agent.turns import CANCELLED
from acpsim._base.errors import printable, shorten
from acpsim._protocol.events import OpenSession, RunCommand, UseTerminal, field, session_of
from acpsim._rpc.messages import Json, RequestId

# How many seconds a turn waits where the recorded client cancelled it.
_PATIENCE = 1.0


class Loose:
    """Prompts go on across processes. Other calls begin anew in each, and their last repeats."""

    def __init__(self, recording: Recording, stage: Stage) -> None:
        self._stage = stage
        self._connection, self._store = stage.connection, stage.connection.store
        number = min(self._store.count(LOOSE), len(recording.tracks)) - 1
        self._track = recording.tracks[number]
        self._has_gaps = recording.has_gaps
        self.protocol_version = self._track.version
        self._calls: dict[str, deque[Entry]] = defaultdict(deque)
        self._folders: set[str] = set()
        self._running: dict[Claim, None] = {}
        tracks = [track for track in recording.tracks if track.version == self._track.version]
        own = {call.data["method"] for call in self._track.requests()}
        for track in tracks:
            for call in track.requests():
                if isinstance(call.meaning, OpenSession):
                    self._folders.add(call.meaning.cwd)
                if call.is_prompt:
                    wanted = not self._store.counted(call.key)
                else:
                    is_ours = track is self._track or call.data["method"] not in own
                    wanted = is_ours and bool(call.response or not recording.has_gaps)
                if wanted:
                    self._calls[call.data["method"]].append(call)

    def claim(self, request: Request) -> Claim | None:
        role, method = request.method.role, request.call.method
        if role in ("create", "reopen"):
            for folder in self._folders:
                self._stage.renaming.add_folder(folder, field(dict, request.params).get("cwd"))
        elif role == "cancel":
            for claim in self._running:
                if session_of(claim.request.params) == session_of(request.params):
                    claim.cancelled.set()
        if not request.call.is_request:
            return None
        if not (calls := self._calls.get(method)):
            if role == "prompt":
                raise self._stage.depart(", which has no more turns, with another prompt")
            self._warn(f"the fake agent answers {shorten(method)}, as the recording does not")
            return None
        call = calls.popleft() if len(calls) > 1 or role in ("create", "prompt") else calls[0]
        claim = self._stage.claim(call, request)
        request.call.on_cancel = claim.cancelled.set
        self._connection.scheduler.start(self._play(call, claim))
        return claim

    def direct(self) -> Work[None]:
        if self._has_gaps and not self._connection.options.replay_loose:
            self._warn("the log lacks some messages, so the replay matches only methods")
        for entry in self._track.prologue:
            if entry.kind != "send":
                yield from self._stage.play(entry, entry.data)

    def on_exit(self) -> None:
        pass

    def _warn(self, text: str) -> None:
        self._connection.output.warn(f"acpsim: {printable(text)}\n")

    def _play(self, call: Entry, claim: Claim) -> Work[None]:
        yield (claim.waiting, claim.answered)
        if claim.waiting.is_set:  # or else a hook has answered
            self._running[claim] = None
            yield from _Scene(self._stage, call, claim, self._has_gaps).play()
            del self._running[claim]
            if not call.end and not self._connection.output.exit_code:
                self._warn(f"the recording has no end to this {call.data['method']}")
        if not self._store.counted(call.key):
            self._store.count(call.key)


class _Scene:
    """Plays what the agent did about one call."""

    def __init__(self, stage: Stage, call: Entry, claim: Claim, has_gaps: bool) -> None:
        self._stage, self._call, self._claim = stage, call, claim
        self._has_gaps = has_gaps
        self._asked: dict[Entry, tuple[RequestId, Signal]] = {}
        self._recorded = session_of(call.data.get("params"))
        self._live = session_of(claim.request.params)
        # Where the recorded client cancelled too, the recording shows how the agent takes that.
        is_turn = claim.request.method.role == "prompt"
        obeys = is_turn and not any(entry.kind in ("call", "cancel") for entry in call.scene)
        self._stops = (claim.cancelled,) if obeys else ()

    def play(self) -> Work[None]:
        call, stage = self._call, self._stage
        for entry in call.scene:
            if pause := stage.pause(entry):
                yield (*pause, *self._stops)
            if self._is_stopped():
                break
            if entry.kind == "exit" or entry is call.end:
                stage.connection.store.count(call.key)
            yield from self._play(entry)
            self._stops = () if entry is call.end else self._stops
        if not call.end and self._stops:
            stage.connection.scheduler.start(self._end_once_cancelled())
        elif self._is_stopped():
            yield from self._end_once_cancelled()

    def _is_stopped(self) -> bool:
        return any(stop.is_set for stop in self._stops)

    def _play(self, entry: Entry) -> Work[None]:
        stage = self._stage
        if entry.kind in ("call", "cancel"):
            yield (self._claim.cancelled, stage.connection.scheduler.timer(_PATIENCE))
        elif entry.kind == "reply" and entry.call:
            yield from self._await_reply(entry.call)
        elif entry.kind == "answer":
            yield from stage.answer(self._claim, self._renamed(entry.data))
        elif entry.kind != "send":
            yield from stage.play(entry, entry.data)
        else:
            yield from self._send(entry, self._renamed(entry.data))

    def _send(self, entry: Entry, message: Json) -> Work[None]:
        connection, dialect = self._stage.connection, self._claim.request.version.dialect
        method, params = message["method"], message.get("params")
        if lacking := dialect.client_lacks(connection.capabilities, method, params):
            connection.output.warn(f"acpsim: {method} was not sent: the client lacks {lacking}\n")
            return
        if "id" not in message:
            yield from self._stage.play(entry, message)
            return
        self._asked[entry] = self._stage.request(message)
        known = dialect.methods.get(method)
        if self._has_gaps and not entry.response and not (known and known.waits):
            yield from self._await_reply(entry)

    def _await_reply(self, entry: Entry) -> Work[None]:
        if entry not in self._asked:
            return
        answered = self._asked[entry][1]
        yield (answered, *self._stops)
        if answered.is_set and isinstance(entry.meaning, RunCommand):
            live = field(str, answered.value[0], "terminalId")
            self._stage.renaming.terminals[self._terminal_of(entry)] = live

    def _terminal_of(self, created: Entry) -> str:
        if created.response:
            return str(field(str, created.response.data, "result", "terminalId"))
        later = (entry.meaning for entry in self._call.scene if entry.place > created.place)
        return next((used.terminal for used in later if isinstance(used, UseTerminal)), "")

    def _end_once_cancelled(self) -> Work[None]:
        call, claim, stage = self._call, self._claim, self._stage
        yield claim.cancelled
        if claim.request.version.withdraws_permissions:
            for id, _ in self._asked.values():
                stage.connection.peer.cancel_request(id)
        if not call.end or call.end.kind != "send":
            claim.decided.set(CANCELLED)
            return
        # The answer has only accepted the prompt, and an update ends the turn.
        if call.response:
            yield from stage.answer(claim, call.response.data)
        ending = self._renamed(call.end.data)
        update = ending["params"]["update"]
        ending["params"]["update"] = {k: v for k, v in update.items() if k != "error"} | CANCELLED
        yield from stage.play(call.end, ending)

    def _renamed(self, message: Json) -> Any:
        sessions = {self._recorded: self._live} if self._recorded and self._live else {}
        self._stage.renaming.sessions = sessions
        return self._stage.renaming.apply(message)
