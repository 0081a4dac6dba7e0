"""What outlives a process, as if on disk: sessions and counters."""

from typing import Any

import msgspec

from acpsim._base.match import Series
from acpsim._rpc.messages import Json


class Session(msgspec.Struct, eq=False):
    """`history` holds prompts as blocks, and updates as lines that the transcript shares."""

    id: str
    cwd: str
    mode: str | None = None
    config: dict[str, Any] = {}
    title: str | None = None
    additional_directories: list[str] = []
    turns: int = 0
    version: int = 1  # the newest in its history
    history: list[bytes | list[Json]] = []


class Store:
    def __init__(self) -> None:
        self._sessions: dict[str, Session] = {}
        self._counts: dict[str, int] = {}
        self.files: dict[str, str] = {}  # that the agent has written for itself

    def sessions(self) -> dict[str, Session]:
        return self._sessions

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
        self._sessions[session.id] = session

    def save(self, session: Session) -> None:
        """Note that fields of a session have changed."""

    def add_turn(self, session: Session, prompt: list[Json]) -> None:
        session.turns += 1
        if prompt:
            session.history.append(prompt)

    def remember(self, session: Session, line: bytes) -> None:
        session.history.append(line)

    def delete(self, session_id: str) -> None:
        self._sessions.pop(session_id, None)
