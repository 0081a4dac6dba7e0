"""`acpsim record`: stand between a client and a real agent."""

import argparse

from acpsim._base.errors import InputError
from acpsim._cli.command import take_command
from acpsim._files.programs import as_typed
from acpsim._record.proxy import exit_as, record


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --out FILE [--no-redact] -- COMMAND…"
    parser.epilog = "Give this whole command to your client as its agent."
    parser.add_argument("--out", required=True, metavar="FILE", help="the transcript to write")
    parser.add_argument("--no-redact", action="store_true", help="write secrets as they are")
    take_command(parser)


def run(args: argparse.Namespace) -> int:
    if not args.command:
        raise InputError("name the agent after `--`, as in: acpsim record --out FILE -- my-agent")
    return exit_as(record(args.command, as_typed(args.out), redact=not args.no_redact))
