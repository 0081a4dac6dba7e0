"""The standard library's client, and a bare socket, aimed at a test's own server."""

import json
import socket
from http.client import HTTPConnection
from urllib.parse import urlsplit


def fetch(url, method="GET", body=None, **headers):
    """The response, with its `data`, and its `json` if it has any. It uses no proxy."""
    parts = urlsplit(url)
    connection = HTTPConnection(parts.hostname, parts.port, timeout=20)
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    if isinstance(body, dict | list):
        body, headers = json.dumps(body), {"Content-Type": "application/json", **headers}
    try:
        connection.request(method, url.split(parts.netloc, 1)[1], body, headers)
        with connection.getresponse() as response:
            response.data = response.read()
    finally:
        connection.close()
    is_json = response.headers.get_content_type() == "application/json" and response.data
    response.json = json.loads(response.data) if is_json else None
    return response


def dial(url):
    parts = urlsplit(url)
    return socket.create_connection((parts.hostname, parts.port), timeout=20)


def send_raw(url, data):
    """All that the server says to these bytes."""
    with dial(url) as sock:
        sock.sendall(data)
        sock.shutdown(socket.SHUT_WR)
        return b"".join(iter(lambda: sock.recv(65536), b""))
