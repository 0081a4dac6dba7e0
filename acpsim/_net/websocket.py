"""An open WebSocket with no I/O, for both roles."""

from collections.abc import Callable, Iterable, Iterator

import wsproto
from wsproto.events import CloseConnection, Event, Message, Ping

from acpsim._net.http import MAX_BODY, TOO_LARGE

NORMAL, GOING_AWAY, NO_CODE, DROPPED, TOO_BIG = 1000, 1001, 1005, 1006, 1009


class WebSocket:
    """Its bytes go to `write`. Once it `is_closed`, by either end, `code` and `reason` say why."""

    def __init__(self, opened: wsproto.WSConnection, write: Callable[[bytes], object]) -> None:
        assert opened.connection
        self.is_closed, self.code, self.reason = False, DROPPED, ""
        self._protocol = opened.connection
        self._write = write
        self._pieces = bytearray()

    def receive(self, data: bytes) -> Iterator[tuple[bytes, bool]]:
        """The messages that `data` completes, and whether each is text."""
        if self.is_closed:
            return
        self._protocol.receive_data(data)
        for event in self._protocol.events():
            if isinstance(event, Message):
                is_text = isinstance(event.data, str)
                self._pieces += event.data.encode() if is_text else event.data
                if len(self._pieces) > MAX_BODY:
                    self.close(TOO_BIG, f"a message {TOO_LARGE}")
                elif event.message_finished:
                    message, self._pieces = bytes(self._pieces), bytearray()
                    yield message, is_text
            elif isinstance(event, Ping):
                self.send([event.response()])
            elif isinstance(event, CloseConnection):  # wsproto reports a broken frame so too
                self.close(int(event.code), event.reason or "")
            if self.is_closed:
                return

    def send(self, events: Iterable[Event]) -> None:
        """Send events in one write. After a close, they are dropped."""
        if not self.is_closed:
            self._write(b"".join(map(self._protocol.send, events)))

    def close(self, code: int = NORMAL, reason: str = "") -> None:
        """With DROPPED, no close frame is sent."""
        if not self.is_closed:
            if code != DROPPED:
                self.send([CloseConnection(code, None if code == NO_CODE else reason)])
            self.is_closed, self.code, self.reason = True, code, reason
