"""`acpsim serve`: the fake agent over WebSocket and HTTP, and its controls."""

import argparse
import sys
from functools import partial

from acpsim._agent.agent import supervisor_of
from acpsim._base.errors import InputError, printable
from acpsim._cli import agent as agent_command
from acpsim._cli import serving
from acpsim._net.server import LOOPBACK


def add_arguments(parser: argparse.ArgumentParser) -> None:
    agent_command.add_arguments(parser)
    serving.add_arguments(parser)
    add = parser.add_argument
    add("--host", default=LOOPBACK, metavar="ADDRESS", help="listen here, and not on %(default)s")
    add(
        "--allow-origin",
        action="append",
        default=[],
        metavar="ORIGIN",
        help="let in the pages of an origin, as http://localhost:5173; may be repeated",
    )


def run(args: argparse.Namespace) -> int:
    own = {name: vars(args).pop(name) for name in ("host", "port", "allow_origin")}
    exit_with_parent = vars(args).pop("exit_with_parent")
    agent = agent_command.make_agent(args)
    supervisor_of(agent).use_files(args.transcript, args.state)
    start = partial(
        agent.serve, host=own["host"], port=own["port"], allow_origins=own["allow_origin"]
    )
    serving.serve(start, exit_with_parent, "ws", "http", "control", "agent")
    try:
        agent.close()
    except InputError:
        raise
    except Exception as error:
        print(
            f"acpsim serve: {printable(str(error) or repr(error), keep_lines=True)}",
            file=sys.stderr,
        )
        return 1
    return 0
