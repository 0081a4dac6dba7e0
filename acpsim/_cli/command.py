"""The command that a subcommand takes after `--`."""

import argparse
from typing import NoReturn

AFTER_DASHES = "a command and its own flags go after `--`"


def take_command(parser: argparse.ArgumentParser) -> None:
    """Have `command` filled in, and point to `--` where words are left over."""
    refuse = parser.error

    def error(message: str) -> NoReturn:
        refuse(f"{message}; {AFTER_DASHES}" if message.startswith("unrecognized") else message)

    parser.error = error  # type: ignore[method-assign]
    parser.set_defaults(command=[])
