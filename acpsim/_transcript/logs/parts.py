"""Puts messages together where a log has their bodies, and tells the rest in its own words.

    --> session/new (id=1) params={"cwd": "/p", "mcpServers": []}
    {"dir": "in", "kind": "response", "id": 1, "payload": {"sessionId": "s"}}

That is a guess, so a body counts only if it fits its method. A missing id is made up.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from acpsim._protocol.events import Update
from acpsim._protocol.versions import dialect_for
from acpsim._rpc.codec import encode, read_record
from acpsim._rpc.messages import Json, RequestId, find_problem
from acpsim._transcript.logs.evidence import could_be, method_named
from acpsim._transcript.logs.records import Record, place_of
from acpsim._transcript.logs.scanning import scan
from acpsim._transcript.logs.words import read_fields, read_text

_SHAPE = "the bodies of messages"
_BODIES = ("params", "result", "error", "payload", "data", "body", "request", "response")
_NAME = re.compile(r"[\w$][\w./$-]*\w")
_ID = re.compile(r"""(?:\bid\b["']?\s?[=: ]\s?|#|\()(\d{1,18}\b|"[^"]{1,99}"|(?<=id=)[\w-]+)""")
_SESSION = re.compile(r"""(?i)\bsession_?id["']?[=:]\s?["']?([^\s"']+)""")
_ANSWERS = re.compile(r"(?i)(?<![a-z])(?:result|resp(?:onse)?|reply|error)(?![a-z])")
_UNKNOWN_SESSION = "unknown"


def in_parts(lines: Sequence[bytes]) -> Iterator[Record]:
    assembler = _Assembler()
    label = b""
    for index, piece in scan(lines):
        if piece.value is None:
            label = piece.before[-300:] or label
            continue
        text = piece.before[-300:]
        if not _method_in(about := text.decode(errors="replace")) and not _ID.search(about):
            text = b"%b %b" % (label, text)
        place = place_of(piece, index).beside(*read_text(text), _SHAPE)
        yield from assembler.search(piece.value, text.decode(errors="replace"), place, True)
        label = b""


class _Assembler:
    def __init__(self) -> None:
        self._open: dict[tuple[str, RequestId], None] = {}
        self._made_up = 0

    def search(self, value: Any, about: str, place: Record, is_body: bool) -> Iterator[Record]:
        if is_body and (message := self._message(about, value)) and not find_problem(message):
            yield place.holding("whole", encode(message))
        elif type(value) is list:
            for item in value:
                yield from self.search(item, about, place, False)
        elif type(value) is dict and (update := _update(about, value)):
            yield place.holding("whole", encode(update))
        elif type(value) is dict:
            plain = [
                (k, v) for k, v in value.items() if type(v) in (str, int) and len(str(v)) < 100
            ]
            about += "".join(f" {key}={encode(item).decode()}" for key, item in plain[:30])
            inner = place.beside(*read_fields(plain))
            for key, item in value.items():
                if type(item) in (dict, list):
                    told = f"{about} {key}" if key in _BODIES else about
                    yield from self.search(item, told, inner, key in _BODIES)

    def _message(self, about: str, body: Any) -> Json | None:
        method, named = _method_in(about), _ID.findall(about)
        id = read_record(named[-1].encode()) if named else None
        id = named[-1] if named and type(id) not in (int, str) else id
        if _ANSWERS.search(about):
            return self._answer(method, id, body)
        if not method or type(body) is not dict or not could_be(method, "params", body):
            return None
        call = {"jsonrpc": "2.0", "method": method, "params": body}
        known = method_named(method)
        if known.notification if known else id is None:
            return call
        if id is None:
            self._made_up += 1
            id = f"made-up-{self._made_up}"
        self._open[method, id] = None
        if len(self._open) > 100:
            del self._open[next(iter(self._open))]
        return {"id": id, **call}

    def _answer(self, method: str | None, id: RequestId, body: Any) -> Json | None:
        if method is None and id is None:
            return None
        failed = type(body) is dict and {"code", "message"} <= body.keys()
        asked = [key for key in self._open if method in (None, key[0]) and id in (None, key[1])]
        fitting = [key for key in asked if failed or could_be(key[0], "result", body)]
        if fitting:
            id = fitting[0][1]
            del self._open[fitting[0]]
        elif asked or id is None:
            return None
        return {"jsonrpc": "2.0", "id": id, "error" if failed else "result": body}


def _method_in(text: str) -> str | None:
    names: list[str] = _NAME.findall(text)
    found = [name for name in names if method_named(name) or (name[0] == "_" and "/" in name)]
    return found[-1] if found else None


def _update(about: str, body: Json) -> Json | None:
    """An update tells what it is by itself."""
    dialect = dialect_for()
    if not (kind := dialect.read_update(None, body).kind):
        return None
    session = [_UNKNOWN_SESSION, *_SESSION.findall(about)][-1]
    method, params = dialect.write(Update(session, kind, body))
    return {"jsonrpc": "2.0", "method": method, "params": params}
