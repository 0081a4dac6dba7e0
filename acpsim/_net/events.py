"""Server-sent events, of which only the data matters here."""

from codecs import BOM_UTF8

from acpsim._net.http import MAX_BODY, TOO_LARGE


class EventReader:
    """Takes bytes in any pieces, and gives the data of each event."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data = bytearray()
        self._after_cr = False

    def feed(self, data: bytes) -> list[bytes]:
        if self._after_cr:
            data = data.removeprefix(b"\n")
        self._after_cr = data.endswith(b"\r")
        events = []
        for piece in data.splitlines(keepends=True):
            self._line += piece
            if len(self._line) + len(self._data) > MAX_BODY:
                raise ConnectionError(f"an event {TOO_LARGE}")
            if not piece.endswith((b"\r", b"\n")):
                break
            line = self._line.rstrip(b"\r\n").removeprefix(BOM_UTF8)
            self._line.clear()
            if line.startswith(b"data:"):
                self._data += line[5:].removeprefix(b" ") + b"\n"
            elif not line and self._data:
                events.append(bytes(self._data[:-1]))
                self._data.clear()
        return events
