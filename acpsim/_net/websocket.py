"""A WebSocket with no I/O, for both roles: the headers of its handshake, and then its frames."""

import logging
from collections.abc import Callable, Iterable, Iterator

from websockets import datastructures, http11
from websockets.client import ClientProtocol
from websockets.exceptions import InvalidHandshake, PayloadTooBig
from websockets.frames import CTRL_OPCODES, Frame, Opcode
from websockets.protocol import Protocol, Side
from websockets.server import ServerProtocol
from websockets.uri import parse_uri

from acpsim._net.http import MAX_BODY, TOO_LARGE, Headers, HttpError

NORMAL, GOING_AWAY, NO_CODE, DROPPED, NOT_TEXT, TOO_BIG = 1000, 1001, 1005, 1006, 1007, 1009

_SILENT = logging.Logger("acpsim", logging.CRITICAL)  # the client under test may use websockets too


def accept(asked: Headers) -> Headers:
    """The headers that grant a client's upgrade. Raises HttpError if it is a bad one."""
    # A browser that offers subprotocols fails unless one of them is chosen.
    server = ServerProtocol(select_subprotocol=lambda _, s: s[0] if s else None, logger=_SILENT)
    try:
        answer = server.accept(http11.Request("/", _of_handshake(asked)))
        if server.handshake_exc:
            raise server.handshake_exc
    except (InvalidHandshake, ValueError) as error:
        raise HttpError(400, f"a bad WebSocket handshake: {error}") from None
    return dict(answer.headers.raw_items())


class Upgrade:
    """A client's request for a WebSocket, with its `headers`."""

    def __init__(self) -> None:
        self._client = ClientProtocol(parse_uri("ws://localhost"), logger=_SILENT)
        asked = self._client.connect().headers.raw_items()
        self.headers = {name: value for name, value in asked if name != "Host"}

    def check(self, granted: Headers) -> None:
        """Raises InvalidHandshake unless these headers answer this request."""
        self._client.process_response(http11.Response(101, "", _of_handshake(granted)))


def _of_handshake(headers: Headers) -> datastructures.Headers:
    names = ("connection", "upgrade", "sec-websocket-")
    return datastructures.Headers({k: v for k, v in headers.items() if k.startswith(names)})


class WebSocket:
    """Its bytes go to `write`. Once it `is_closed`, by either end, `code` and `reason` say why."""

    def __init__(self, side: Side, write: Callable[[bytes], object]) -> None:
        self.is_closed, self.code, self.reason = False, DROPPED, ""
        self._protocol = Protocol(side, max_size=MAX_BODY, logger=_SILENT)
        self._masks = side is Side.CLIENT
        self._write = write
        self._pieces = bytearray()
        self._is_text = False

    def receive(self, data: bytes) -> Iterator[tuple[bytes, bool]]:
        """The messages that `data` completes, and whether each is text."""
        if self.is_closed:
            return
        protocol = self._protocol
        protocol.receive_data(data)
        protocol.data_to_send()  # its pongs and its close would overtake our answers
        for frame in protocol.events_received():
            assert isinstance(frame, Frame)
            if frame.opcode is Opcode.PING:
                self.send([Frame(Opcode.PONG, frame.data)])
            elif frame.opcode not in CTRL_OPCODES and (message := self._join(frame)) is not None:
                yield message, self._is_text
            if self.is_closed:
                return
        if isinstance(protocol.parser_exc, PayloadTooBig):
            self.close(TOO_BIG, f"a message {TOO_LARGE}")
        elif close := protocol.close_sent:  # an echo of the peer's, or what is wrong with a frame
            self.close(int(close.code), close.reason)

    def send(self, frames: Iterable[Frame]) -> None:
        """Send frames in one write. After a close, they are dropped."""
        if not self.is_closed:
            self._write(b"".join([frame.serialize(mask=self._masks) for frame in frames]))

    def close(self, code: int = NORMAL, reason: str = "") -> None:
        """With DROPPED, no close frame is sent. Any other code is sent, even a reserved one."""
        if not self.is_closed:
            if code != DROPPED:
                said = b"" if code == NO_CODE else code.to_bytes(2) + reason.encode()
                self.send([Frame(Opcode.CLOSE, said)])
            self.is_closed, self.code, self.reason = True, code, reason
            self._pieces.clear()
            self._protocol.receive_eof()  # frees half a frame now; the parser is in a cycle

    def _join(self, frame: Frame) -> bytes | None:
        """The message that this frame ends, if any."""
        if frame.opcode is not Opcode.CONT:
            self._is_text = frame.opcode is Opcode.TEXT
        self._pieces += frame.data
        if not frame.fin:
            return None
        message, self._pieces = bytes(self._pieces), bytearray()
        try:
            if self._is_text:
                message.decode()
        except UnicodeDecodeError as error:
            self.close(NOT_TEXT, f"a text message is not UTF-8: {error.reason}")
            return None
        return message
