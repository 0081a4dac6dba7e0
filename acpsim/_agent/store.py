"""What outlives a process, as if on disk: sessions and counters."""

from bisect import bisect_right, insort
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from acpsim._base.backlog import Backlog
from acpsim._base.match import Series
from acpsim._rpc.messages import Json


class Session(msgspec.Struct, eq=False):
    """`history` holds prompts as blocks, and updates as lines that the transcript shares."""

    id: str
    cwd: str
    mode: str | None = None
    model: str | None = None
    config: dict[str, Any] = {}
    config_options: list[Json] | None = None  # as an update has listed them
    title: str | None = None
    additional_directories: list[str] = []
    turns: int = 0
    tokens: int = 0
    version: int = 1  # the newest in its history
    backlog: Backlog[bytes | list[Json]] = msgspec.field(default_factory=lambda: Backlog([]))

    @property
    def history(self) -> list[bytes | list[Json]]:
        return self.backlog.read()


class Store:
    def __init__(self) -> None:
        self._sessions: dict[str, Session] = {}
        self._order: list[tuple[int, str]] = []
        self._counts: dict[str, int] = {}
        self.files: dict[str, str] = {}  # that the agent has written for itself
        # Gives the output and the exit code of a simulated command whose step states neither.
        self.answer_command: Callable[[list[str]], tuple[str, int]] | None = None

    def sessions(self) -> dict[str, Session]:
        return self._sessions

    def sessions_after(self, session_id: str | None) -> Iterator[Session]:
        """In the order of their ids, from the first or from past this one, which need not exist."""
        sessions, order = self.sessions(), self._order
        start = 0 if session_id is None else bisect_right(order, _rank(session_id))
        return (sessions[order[place][1]] for place in range(start, len(order)))

    def count(self, name: str) -> int:
        """Count one more of something, and say how many there have been."""
        self._counts[name] = total = self._counts.get(name, 0) + 1
        return total

    def next_of(self, value: Any, key: str) -> Any:
        """The answer that is due from a sequence. Anything else is its own answer."""
        return value.at(self.count(key) - 1) if isinstance(value, Series) else value

    def counted(self, name: str) -> int:
        return self._counts.get(name, 0)

    def forget_counts(self, prefix: str) -> None:
        self._counts = {k: n for k, n in self._counts.items() if not k.startswith(prefix)}

    def add(self, session: Session) -> None:
        """Keep a new session, in place of any with its id."""
        if session.id not in self._sessions:
            insort(self._order, _rank(session.id))
        self._sessions[session.id] = session

    def save(self, session: Session) -> None:
        """Note that fields of a session have changed."""

    def add_turn(self, session: Session, prompt: list[Json]) -> None:
        session.turns += 1
        if prompt:
            session.backlog.recent.append(prompt)

    def remember(self, session: Session, line: bytes) -> None:
        session.backlog.recent.append(line)

    def delete(self, session_id: str) -> None:
        if self._sessions.pop(session_id, None):
            del self._order[bisect_right(self._order, _rank(session_id)) - 1]


def _rank(session_id: str) -> tuple[int, str]:
    """Puts acp-session-9 before acp-session-10."""
    return len(session_id), session_id
