"""The scratch folder of one run, through which the check and its agents know of each other."""

import fcntl
from pathlib import Path


class Scratch:
    """The check locks `lifeline` while the run lasts, and each agent `alive` while it lives.

    The system drops a lock however its holder ends, so neither side needs the other's pid.
    """

    def __init__(self, folder: str) -> None:
        self.root = Path(folder)
        self.work = self.root / "work"
        self.agent = self.root / "acpsim-agent"
        self.transcript = self.root / "transcript.jsonl"
        self.state = self.root / "state.jsonl"
        self.fired = self.root / "fired"
        self.lifeline = self.root / "lifeline"
        self.alive = self.root / "alive"

    def has_live_agent(self) -> bool:
        with open(self.alive, "ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def read(self, name: str, limit: int) -> str:
        """The last `limit` bytes of a file, as text."""
        try:
            with open(self.root / name, "rb") as file:
                file.seek(max(0, file.seek(0, 2) - limit))
                return file.read(limit).decode(errors="replace")
        except FileNotFoundError:
            return ""
