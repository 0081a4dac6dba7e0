"""`acpsim model`: the scripted model alone, for tests in any language."""

import argparse
import sys
from functools import partial

from acpsim._cli import serving
from acpsim.services import model_service


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("script", metavar="FILE", help="the model's script")
    add("--strict", action="store_true", help="exit with 1 if a request matched nothing")
    serving.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    start = partial(model_service, args.script, port=args.port)
    model = serving.serve(start, args.exit_with_parent, "url")
    misses = dict.fromkeys(call.error for call in model.calls if call.error)
    for miss in misses:
        print(f"acpsim model: {miss}", file=sys.stderr)
    return 1 if misses and args.strict else 0
