"""The console that results are printed on."""

import io
import sys

from rich.console import Console


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with 1, which says that a check failed


def stdout_console(*, soft_wrap: bool = False) -> Console:
    """Text stays as it is, but for escapes of what the terminal's encoding lacks."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    return _Console(highlight=False, markup=False, emoji=False, soft_wrap=soft_wrap)
