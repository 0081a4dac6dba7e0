"""What both ends of ACP on a network agree on."""

from acpsim._rpc.messages import InvalidLine, parse
from acpsim._traffic.events import Side
from acpsim._traffic.exchanges import Connection, Exchange

PATH = "/acp"
CONNECTION_ID = "acp-connection-id"
SESSION_ID = "acp-session-id"

# JSON takes a tab for space where it takes a newline, and refuses it where it refuses one.
_NEWLINES_TO_TABS = bytes.maketrans(b"\r\n", b"\t\t")


def on_one_line(message: bytes) -> bytes:
    """A message may span lines here, which it may not on stdio."""
    return message.strip().translate(_NEWLINES_TO_TABS)


def follow(traffic: Connection, side: Side, line: bytes) -> Exchange | None:
    """The exchange that a line belongs to, if any. That tells its session, and so its stream."""
    try:
        return traffic.take(side, parse(line))
    except InvalidLine:
        return None
