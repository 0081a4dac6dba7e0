"""Plays the agent's side of a recording to a live client.

The client's calls are served as any others are, so hooks and faults play around them. Each claims
a recorded call as it arrives.
"""

from acpsim._agent.connection import Connection
from acpsim._agent.replay.loose import Loose
from acpsim._agent.replay.recording import Recording
from acpsim._agent.replay.stage import Claim, Stage
from acpsim._agent.replay.strict import Strict
from acpsim._agent.request import Request
from acpsim._agent.scheduler import Work
from acpsim._protocol.events import session_of


class Replay:
    def __init__(self, recording: Recording, connection: Connection) -> None:
        self._stage = Stage(connection)
        is_loose = connection.options.replay_loose or recording.has_gaps
        self._order = (Loose if is_loose else Strict)(recording, self._stage)
        self.protocol_version = self._order.protocol_version

    def claim(self, request: Request) -> Claim | None:
        """The recorded call that this one stands for; None leaves it to the fake agent."""
        request.require_login()
        claim = self._order.claim(request)
        if request.method.role == "cancel":
            self._stage.cancel_hooks(session_of(request.params))
        return claim

    def direct(self) -> Work[None]:
        return self._order.direct()

    def on_exit(self) -> None:
        connection, mismatch = self._stage.connection, self._stage.mismatch
        if mismatch and connection.child.error is None:  # the client left before it had read why
            connection.monitor.errors.append(mismatch)
        self._order.on_exit()
