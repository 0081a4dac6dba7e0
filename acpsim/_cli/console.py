"""The console that results are printed on."""

from rich.console import Console


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with 1, which says that a check failed


def stdout_console(*, soft_wrap: bool = False) -> Console:
    """Text stays as it is: nothing in it is read as markup."""
    return _Console(highlight=False, markup=False, emoji=False, soft_wrap=soft_wrap)
