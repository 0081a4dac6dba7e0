"""Puts the fake agent where a client looks for a real one."""

import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType

from acpsim._base.errors import InputError

_MARK = "# Written by acpsim.install_agent"


def install_agent(
    folder: str | os.PathLike[str],
    name: str,
    *agent_args: str | os.PathLike[str],
    probes: Mapping[str, str] = MappingProxyType({"--version": "1.0"}),
) -> Path:
    """Write an executable `folder/name` that runs `acpsim agent *agent_args`, and return its path.

    It ignores the client's own arguments, except that when they are exactly a key of `probes`, it
    prints that key's text and exits. Path objects among `agent_args` are made absolute, as the
    client picks the working directory. A file that this function did not write is never replaced.
    """
    if not name or Path(name).name != name:
        raise InputError(f"name is a program's name with no folder, not {name!r}")
    path = Path(folder).absolute() / name
    if path.exists() and _MARK.encode() not in path.read_bytes()[:100]:
        raise InputError(f"{path} exists, and may be a real agent; choose another folder")
    args = [arg if isinstance(arg, str) else os.path.abspath(arg) for arg in agent_args]
    # -P keeps the client's working directory, which is someone's project, off the import path.
    command = shlex.join([sys.executable, "-P", "-m", "acpsim", "agent", *args])
    answers = [
        f'[ "$*" = {shlex.quote(words)} ] && printf "%s\\n" {shlex.quote(text)} && exit 0'
        for words, text in probes.items()
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(["#!/bin/sh", _MARK, *answers, f"exec {command}", ""]), "utf-8")
    path.chmod(0o755)
    return path
