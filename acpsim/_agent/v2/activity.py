"""What a session is doing, as its state updates tell the client."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

from acpsim._agent.request import Request
from acpsim._agent.scheduler import Group, Signal, Unwind
from acpsim._agent.v2 import history
from acpsim._rpc.messages import Json


class Activity:
    """`background` is None until there has been such work. From then on each state lists it."""

    def __init__(self, request: Request) -> None:
        self._connection, self._session_id = request.connection, request.session.id
        self.state = "idle"
        self.worker: Request | None = None
        self.background: list[Json] | None = None
        self.detached = Group(request.connection.scheduler)
        self.cancellable: dict[tuple[str, str], Signal] = {}
        self.keys = history.keys(request.session)
        self.prompted = Signal()

    def report(self, state: str, **fields: Any) -> None:
        self.state = state
        listed = {} if self.background is None else {"background": self.background}
        update = {"sessionUpdate": "state_update", "state": state, **fields, **listed}
        self._connection.peer.notify(
            "session/update", {"sessionId": self._session_id, "update": update}
        )

    @contextmanager
    def listing(self, item: Json) -> Iterator[None]:
        """List a tool call or a terminal as background work."""
        self._list([*(self.background or ()), item])
        try:
            yield
        except Unwind:  # not `finally`, which would write when a dead process is freed
            self._unlist(item)
            raise
        self._unlist(item)

    def _unlist(self, item: Json) -> None:
        self._list([other for other in self.background or () if other is not item])

    def _list(self, items: list[Json]) -> None:
        self.background = items
        self.report(self.state)


def activities(request: Request) -> dict[str, Activity]:
    found: dict[str, Activity] = cast(Any, request.version).activities
    return found


def activity_of(request: Request) -> Activity:
    known, session_id = activities(request), request.session.id
    if session_id not in known:
        known[session_id] = Activity(request)
    return known[session_id]
