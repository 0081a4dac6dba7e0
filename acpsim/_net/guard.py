"""Keeps web pages out. Any page may send requests to loopback, or point its own name at it."""

from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urlsplit

from acpsim._base.errors import InputError, shorten
from acpsim._net.http import HttpError
from acpsim._net.request import Request


class Guard:
    def __init__(self, host: str, origins: Iterable[str]) -> None:
        self._hosts = {"localhost", "127.0.0.1", "::1", host.lower()}
        self._origins = set(map(_as_browsers_send, origins))

    def check(self, request: Request, local_address: str) -> None:
        """Raise HttpError for a foreign Host or Origin. An allowed page may read the answer."""
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if _host_name(host) not in {*self._hosts, local_address}:
            raise HttpError(403, f"the Host {shorten(host)!r} is not this server")
        if origin in self._origins:
            request.answer_headers |= {
                "Access-Control-Allow-Origin": origin,
                "Access-Control-Allow-Credentials": "true",
                "Access-Control-Expose-Headers": "Acp-Connection-Id",
                "Vary": "Origin",
            }
        elif origin not in (None, f"http://{host}"):  # some clients name the server itself
            raise HttpError(403, f"the Origin {shorten(str(origin))!r} is not allowed")

    async def answer_preflight(self, request: Request) -> bool:
        """Whether this was a browser asking what an allowed page may send."""
        asked = request.headers.get("access-control-request-method")
        if request.method != "OPTIONS" or not asked or "origin" not in request.headers:
            return False
        headers = request.headers.get("access-control-request-headers", "")
        allowed = {"Access-Control-Allow-Methods": asked, "Access-Control-Allow-Headers": headers}
        await request.answer(204, headers=allowed)
        return True


def _host_name(host: str) -> str | None:
    with suppress(ValueError):
        parts = urlsplit(f"//{host}")
        if parts.netloc == host and parts.username is None and parts.port != 0:
            return parts.hostname
    return None


def _as_browsers_send(origin: str) -> str:
    scheme, _, host = origin.lower().removesuffix("/").partition("://")
    if origin == "null":  # a page from a file
        return origin
    if not scheme or "*" in host or not _host_name(host):
        raise InputError(f"{origin!r} is no origin; write one in full, as http://localhost:5173")
    default_port = {"http": ":80", "https": ":443"}.get(scheme, "")
    return f"{scheme}://{host.removesuffix(default_port)}"
