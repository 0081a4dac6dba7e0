"""The client's command, as it is run in a scratch folder."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence

from acpsim._base.errors import InputError
from acpsim._base.shell import SHELLS
from acpsim._check_client.texts import PROMPTS
from acpsim._fault import Transport
from acpsim._files.programs import names_path, quotes_hint

EXAMPLE = "acpsim check-client -- acpx --agent {agent} --approve-all exec {prompt}"

_TRANSPORTS: dict[str, Transport] = {"agent": "stdio", "url": "websocket", "http_url": "http"}
_PLACEHOLDER = r"(?<!\$)\{(\w+)\}"  # `${here}` is a shell's


class Command:
    """Raises InputError for a program that cannot be run."""

    def __init__(self, words: Sequence[str]) -> None:
        if not words:
            raise InputError(f"name the client after `--`, as in: {EXAMPLE}")
        self.names = {name for word in words for name in re.findall(_PLACEHOLDER, word)}
        self._fixed = {"prompt": PROMPTS[0], "prompt2": PROMPTS[1], "here": os.getcwd()}
        self._words = [_program(words[0]), *map(_anchored, words[1:])]

    @property
    def prompts(self) -> int:
        return 1 + ("prompt2" in self.names)

    def transport(self) -> Transport:
        """Raises InputError unless the command reaches the agent in just one way."""
        names = [name for name in _TRANSPORTS if name in self.names]
        if not names:
            raise InputError(
                "the command has no {agent}, so the client would start an agent of its own; put "
                "it where the agent's path goes, or {url} or {http_url} where its address does, "
                f"as in: {EXAMPLE}"
            )
        if names[1:]:
            raise InputError(f"the command has {{{names[0]}}} and {{{names[1]}}}; keep one")
        return _TRANSPORTS[names[0]]

    def filled(self, values: Mapping[str, str]) -> list[str]:
        values, words = {**self._fixed, **values}, self._words
        return [
            _fill_script(word, values)
            if _takes_script(words[:index])
            else re.sub(_PLACEHOLDER, lambda found: values.get(found[1], found[0]), word)
            for index, word in enumerate(words)
        ]


def _takes_script(words: list[str]) -> bool:
    """Whether they end as `sh -c` or `bash -o pipefail -lc` does."""
    has_shell = any(os.path.basename(word) in SHELLS for word in words)
    return has_shell and bool(re.fullmatch(r"-[a-z]*c[a-z]*", words[-1]))


def _fill_script(script: str, values: Mapping[str, str]) -> str:
    """Each value stays one literal text, whichever quotes its placeholder stands in."""
    within = [""]

    def fill(found: re.Match[str]) -> str:
        token, quote = found[0], within[-1]
        if found[1] in values:
            safe = shlex.quote(value := values[found[1]])
            return value if safe == value else f"{quote.strip(')')}{safe}{quote.strip(')')}"
        if token == quote or (quote == "'" and token == "\\'"):
            within.pop()
        elif (token == "$(" and quote != "'") or (token in "'\"(" and quote in ")"):
            within.append(token if token in "'\"" else ")")
        return token

    return re.sub(rf"""{_PLACEHOLDER}|\\[^{{]|\$\(|['"()]""", fill, script)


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
