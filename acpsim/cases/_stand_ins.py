"""Puts stand-ins for the mocked programs first on an agent's PATH, and answers them."""

import json
import os
import shlex
import sys
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from acpsim._base.tasks import task_group
from acpsim._host.contract import ExecResult

_PROGRAM = Path(__file__).with_name("_stand_in.py")


def install_stand_ins(
    folder: Path, programs: Collection[str], env: Mapping[str, str]
) -> dict[str, str]:
    """The variables that lead to them, to be added to `env`."""
    for name in ("bin", "calls"):
        (folder / name).mkdir()
    for program in programs:
        line = shlex.join([sys.executable, "-I", "-S", str(_PROGRAM), str(folder), program])
        (folder / "bin" / program).write_text(f'#!/bin/sh\nexec {line} "$@"\n', "utf-8")
        (folder / "bin" / program).chmod(0o755)
    # A login shell sets PATH anew. After that, bash reads BASH_ENV.
    earlier = f". {shlex.quote(env['BASH_ENV'])}\n" if env.get("BASH_ENV") else ""
    first = f'export PATH={shlex.quote(str(folder / "bin"))}:"$PATH"\n'
    (folder / "profile").write_text(earlier + first, "utf-8")
    path = os.pathsep.join([str(folder / "bin"), env.get("PATH", os.defpath)])
    return {"PATH": path, "BASH_ENV": str(folder / "profile")}


@asynccontextmanager
async def serve_stand_ins(
    folder: Path, answer: Callable[[list[str]], ExecResult | None]
) -> AsyncIterator[None]:
    """The answer None lets the real program run."""

    async def serve() -> None:
        while True:
            for call in sorted(folder.glob("calls/*.question")):
                result = answer(json.loads(call.read_bytes()))
                call.write_text(json.dumps(result and [result.code, result.stdout, result.stderr]))
                call.rename(call.with_suffix(".answer"))
            await anyio.sleep(0.01)

    async with task_group() as tasks:
        tasks.start_soon(serve)
        yield
        tasks.cancel_scope.cancel()
