"""What those who start a user's command share."""

import shutil

# In the environment of an agent in a scratch folder: the folder that its user typed the command in.
HERE = "ACPSIM_HERE"


def quotes_hint(program: str) -> str:
    """What to append to a message about a missing program, if that is a whole command line."""
    words = program.split()
    if len(words) > 1 and shutil.which(words[0]):
        return "; remove the quotes around the command, so that each word is an argument"
    return ""
