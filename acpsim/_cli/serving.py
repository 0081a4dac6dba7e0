"""What the subcommands that serve have in common: they say where, and run until told to stop."""

import argparse
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from acpsim._cli.ending import on_stop_signals
from acpsim._net.server import Server
from acpsim._rpc.codec import encode

S = TypeVar("S", bound=Server)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--port", type=int, default=0, metavar="N", help="by default, a free one")
    add("--exit-with-parent", action="store_true", help="end when the parent process has gone")


def serve(start: Callable[[], S], exit_with_parent: bool, *shown: str) -> S:
    """Print these attributes of the server as one line of JSON, and close it on a signal."""
    parent = os.getppid()
    signals: list[int] = []
    _allow_many_connections()
    with on_stop_signals(lambda number, _: signals.append(number)), start() as server:
        found = {name: value and str(value) for name in shown for value in [getattr(server, name)]}
        print(encode(found).decode(), flush=True)
        while not signals and not (exit_with_parent and os.getppid() != parent):
            time.sleep(0.05)
    return server


def _allow_many_connections() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = 10_240 if hard == resource.RLIM_INFINITY else hard
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
