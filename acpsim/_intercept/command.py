"""A command as a client starts it, and the commands that it starts in turn."""

import errno
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from acpsim._base.match import Matcher, match
from acpsim._base.shell import ASSIGNMENT, SHELLS, split_line
from acpsim._process.spawn import AgentSpawnSpec

# These start some later word as a program. Which one depends on options that we do not know.
_LAUNCHERS = {
    *("env", "exec", "nohup", "nice", "setsid", "stdbuf", "sudo", "time", "timeout", "xargs"),
    *("npx", "bunx", "uvx", "pipx", "cmd"),
}
_KEYWORDS = {"if", "then", "elif", "else", "while", "until", "do", "{", "!"}
_WINDOWS_SUFFIX = re.compile(r"\.(exe|cmd|bat|com)$", re.IGNORECASE)
_STDIO = ("stdin", "stdout", "stderr")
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
        words = [args] if isinstance(args, str | bytes | os.PathLike) else args
        argv = [os.fsdecode(word) for word in (("/bin/sh", "-c", *words) if shell else words)]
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
        return AgentSpawnSpec._started(self.argv, self.env, self.cwd)

    def matches(self, matcher: Matcher) -> bool:
        if isinstance(matcher, str):
            return matcher.strip() in (self.argv[0], self._file_name, self._name)
        return any(match(matcher, line) for line in (str(self), *self._script()[:1]))

    def unfolded(self, depth: int = 0) -> Iterator[tuple["Command", bool]]:
        """What this starts, innermost first, then itself; and whether each is all that it does."""
        if depth < _DEEPEST:
            for inner, alone in self._inner():
                for command, inner_alone in inner.unfolded(depth + 1):
                    yield command, alone and inner_alone
        yield self, True

    @property
    def _file_name(self) -> str:
        return re.split(r"[/\\]", self.argv[0])[-1]

    @property
    def _name(self) -> str:
        return _WINDOWS_SUFFIX.sub("", self._file_name)

    def _script(self) -> Sequence[str]:
        """For `sh -c`, the line and then its parameters."""
        if self._name in SHELLS:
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


class _DryPopen(subprocess.Popen[bytes]):
    def _execute_child(self, *args: Any) -> None:
        """Popen has checked its options by now."""


def check_start(command: Command, options: Mapping[str, Any]) -> None:
    """Raise what Popen, with these other options, or the system would raise for a real program."""
    _DryPopen((), **{name: value for name, value in options.items() if name not in _STDIO})
    if any("=" in name for name in command.env):
        raise ValueError("illegal environment variable name")
    variables = (f"{name}={value}" for name, value in command.env.items())
    texts = [os.fsencode(text) for text in (*command.argv, *variables)]
    if any(b"\0" in text for text in (*texts, os.fsencode(command.cwd or ""))):
        raise ValueError("embedded null byte")
    for descriptor in options.get("pass_fds", ()):
        os.fstat(descriptor)
    if command.cwd and os.path.isfile(command.cwd):  # one that is missing may be the memory host's
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), command.cwd)
    if sys.platform != "win32":
        sizes = [len(text) + 1 for text in texts]
        is_long = sys.platform == "linux" and max(sizes) > 32 * os.sysconf("SC_PAGESIZE")
        if is_long or sum(sizes) > os.sysconf("SC_ARG_MAX"):
            raise OSError(errno.E2BIG, os.strerror(errno.E2BIG), command.argv[0])
