"""What those who start a user's command share."""

import os

# In the environment of an agent in a scratch folder: the folder that its user typed the command in.
HERE = "ACPSIM_HERE"


def as_typed(path: str | os.PathLike[str]) -> str:
    """Where the user meant a file to be written. A scratch folder would take it along."""
    return os.path.join(os.environ.get(HERE, ""), path)


def names_path(word: str, folder: str = "") -> bool:
    """A bare name may be a subcommand that happens to be a file's too, as `test` or `run` is."""
    path = os.path.join(folder, word)
    return os.path.exists(path) if os.path.dirname(word) else "." in word and os.path.isfile(path)


def quotes_hint(program: str) -> str:
    """What to append to a message about a missing program, if that is a whole command line."""
    import shutil

    words = program.split()
    if len(words) > 1 and shutil.which(words[0]):
        return "; remove the quotes around the command, so that each word is an argument"
    return ""
