"""A long list that takes little memory while nobody looks at it."""

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

BLOCK = 10_000


class Backlog(Generic[T]):
    """Append to `recent`, and call `compress` now and then, which does nothing after a `read`."""

    def __init__(self, items: list[T]) -> None:
        self.recent = items
        self._blocks: list[bytes] = []
        self._was_read = False
        self._lock = threading.Lock()

    def compress(self, are_final: Callable[[], bool] = lambda: True) -> None:
        """Items come back as copies, so this waits until they `are_final`."""
        if len(self.recent) < 2 * BLOCK or self._was_read:
            return
        import pickle
        import zlib

        with self._lock:
            while len(self.recent) >= 2 * BLOCK and not self._was_read and are_final():
                self._blocks.append(zlib.compress(pickle.dumps(self.recent[:BLOCK]), 1))
                del self.recent[:BLOCK]

    def read(self) -> list[T]:
        """All items, in the list that is appended to."""
        with self._lock:
            self._was_read = True
            while self._blocks:
                import pickle
                import zlib

                self.recent[:0] = pickle.loads(zlib.decompress(self._blocks.pop()))
        return self.recent

    def __reduce__(self) -> tuple[Any, ...]:
        return Backlog, (self.read(),)  # a lock cannot be copied
