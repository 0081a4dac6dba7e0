"""A command as a client starts it, and the commands that it starts in turn."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from acpsim._base.match import Matcher, match
from acpsim._base.shell import ASSIGNMENT, split_line
from acpsim._process.spawn import AgentSpawnSpec

_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "ash"}
# These start some later word as a program. Which one depends on options that we do not know.
_LAUNCHERS = {
    *("env", "exec", "nohup", "nice", "setsid", "stdbuf", "sudo", "time", "timeout", "xargs"),
    *("npx", "bunx", "uvx", "pipx"),
}
_KEYWORDS = {"if", "then", "elif", "else", "while", "until", "do", "{", "!"}
_MOST_LAUNCHER_WORDS = 64
_DEEPEST = 8  # `sh -c '$X'` can unfold for ever


@dataclass(frozen=True)
class Command:
    """`env` is the whole environment that the program would get."""

    argv: tuple[str, ...]
    env: Mapping[str, str]
    cwd: str | None = None

    @classmethod
    def from_popen(cls, args: Any, shell: bool, options: Mapping[str, Any]) -> Self:
        """From the arguments that `subprocess.Popen` takes."""
        argv = [os.fsdecode(word) for word in (("/bin/sh", "-c", args) if shell else args)]
        if options.get("executable"):
            argv[:1] = [os.fsdecode(options["executable"])]
        env, cwd = options.get("env"), options.get("cwd")
        variables = (os.environ if env is None else env).items()
        return cls(
            tuple(argv),
            {os.fsdecode(name): os.fsdecode(value) for name, value in variables},
            None if cwd is None else os.fsdecode(cwd),
        )

    def __str__(self) -> str:
        return shlex.join(self.argv)

    def spec(self) -> AgentSpawnSpec:
        changed = {name: value for name, value in self.env.items() if os.getenv(name) != value}
        return AgentSpawnSpec(self.argv[0], self.argv[1:], changed, self.cwd)

    def matches(self, matcher: Matcher) -> bool:
        if isinstance(matcher, str):
            return matcher.strip() in (self.argv[0], self._name)
        return any(match(matcher, line) for line in (str(self), *self._script()[:1]))

    def unfolded(self, depth: int = 0) -> Iterator[tuple["Command", bool]]:
        """What this starts, innermost first, then itself; and whether each is all that it does."""
        if depth < _DEEPEST:
            for inner, alone in self._inner():
                for command, inner_alone in inner.unfolded(depth + 1):
                    yield command, alone and inner_alone
        yield self, True

    @property
    def _name(self) -> str:
        return os.path.basename(self.argv[0])

    def _script(self) -> Sequence[str]:
        """For `sh -c`, the line and then its parameters."""
        if self._name in _SHELLS:
            for index, word in enumerate(self.argv[1:], 2):
                if re.fullmatch(r"-[a-zA-Z]*c[a-zA-Z]*", word):
                    rest = self.argv[index:]
                    while rest and rest[0].startswith("-"):
                        rest = rest[1:]
                    return rest
        return ()

    def _inner(self) -> Iterator[tuple["Command", bool]]:
        rest = self.argv[1:]
        if script := self._script():
            commands, simple = split_line(script[0], self.env, script[1:])
            for words in commands:
                yield from self._after_assignments(words, simple)
        elif self._name in ("env", "exec", "command") and rest and not rest[0].startswith("-"):
            yield from self._after_assignments(rest, True)
        elif self._name in _KEYWORDS:
            yield from self._after_assignments(rest, False)
        elif self._name == "eval":
            yield replace(self, argv=("sh", "-c", " ".join(rest))), True
        elif self._name in _LAUNCHERS:
            for index, word in enumerate(rest[:_MOST_LAUNCHER_WORDS]):
                if word and os.path.basename(word) not in _LAUNCHERS:  # this loop covers theirs
                    yield replace(self, argv=rest[index:]), False

    def _after_assignments(
        self, words: Sequence[str], alone: bool
    ) -> Iterator[tuple["Command", bool]]:
        env = dict(self.env)
        for index, word in enumerate(words):
            if not (assigned := ASSIGNMENT.match(word)):
                yield Command(tuple(words[index:]), env, self.cwd), alone
                return
            env[assigned[1]] = assigned[2]
