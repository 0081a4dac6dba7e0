"""The client's command, as it is run in a scratch folder."""

import os
import re
import shutil
from collections.abc import Sequence

from acpsim._base.errors import InputError
from acpsim._check_client.agent import PROMPT
from acpsim._check_client.scratch import Scratch
from acpsim._files.programs import names_path, quotes_hint

EXAMPLE = "acpsim check-client -- acpx --agent {agent} --approve-all exec {prompt}"


class Command:
    """Raises InputError for words that can check nothing."""

    def __init__(self, words: Sequence[str]) -> None:
        if not words:
            raise InputError(f"name the client after `--`, as in: {EXAMPLE}")
        if not any("{agent}" in word for word in words):
            raise InputError(
                "the command has no {agent}, so the client would start an agent of its own; "
                f"put it where the agent's path goes, as in: {EXAMPLE}"
            )
        self._here = os.getcwd()
        self._words = [_program(words[0]), *map(_anchored, words[1:])]

    def filled(self, scratch: Scratch) -> list[str]:
        values = {
            "agent": str(scratch.agent),
            "prompt": PROMPT,
            "scratch": str(scratch.work),
            "here": self._here,
        }
        placeholder = re.compile(rf"(?<!\$)\{{({'|'.join(values)})\}}")  # `${here}` is a shell's
        return [placeholder.sub(lambda match: values[match[1]], word) for word in self._words]


def _program(word: str) -> str:
    if "{" in word and not quotes_hint(word):
        return word
    if found := shutil.which(word):
        return _absolute(found)
    if "/" in word and os.path.exists(word):
        raise InputError(f"{word} is not executable; put its interpreter in front of it")
    hint = f"; for the file here, write ./{word}" if os.path.isfile(word) else quotes_hint(word)
    raise InputError(f"cannot find the program {word!r}{hint}")


def _anchored(word: str) -> str:
    """The word, with a relative path in it made absolute."""
    if names_path(word):
        return _absolute(word)
    flag, equals, value = word.partition("=")
    return flag + equals + _absolute(value) if names_path(value) else word


def _absolute(path: str) -> str:
    # Links stay as they are: a virtual environment's python is one.
    return os.path.join(os.getcwd(), path.removeprefix("./"))
