"""What a command line does, as far as its words tell. Nothing here runs or expands anything."""

import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import dropwhile
from typing import NamedTuple

from acpsim._base import shell

_HERE_DOCUMENT = re.compile(
    r"(?<!<)<<-? *['\"]?(\w+)['\"]?(?P<rest>.*)\n(?s:.*?)(?:^\s*\1$|\Z)", re.M
)

_SHELLS = {*shell.SHELLS, "fish", "cmd", "powershell", "pwsh"}
_KEYWORDS = {"if", "then", "else", "elif", "do", "while", "until", "!", "{"}
# Programs that run the rest of their line, with their options that take a value.
_WRAPPERS = {
    **dict.fromkeys(("command", "exec", "nohup", "time", "npx", "busybox"), ""),
    "sudo": "ug",
    "doas": "u",
    "env": "uC",
    "nice": "n",
    "timeout": "sk",
    "xargs": "InPdLs",
}
_DELETERS = {"rm", "rmdir", "unlink", "shred", "trash", "rimraf", "del", "rd", "remove-item"}
_VIEWERS = {"cat": "", "head": "nc", "tail": "nc", "sed": "ef", "awk": "Fvf"}
_PREPARERS = {"cd", "pushd", "export", "set"}
_LOOKERS = {"ls", "dir", "pwd", "cd", "tree", "find", "grep", "rg", "wc", "cat", "head", "tail"}


class _Simple(NamedTuple):
    """One program of a line, with its arguments and the files that it is redirected to and from."""

    word: str
    args: list[str]
    writes: list[str]
    reads: list[str]

    @property
    def program(self) -> str:
        return _program(self.word)


def command_line(argv: Sequence[str]) -> str:
    """A command as its author would type it: of `bash -c LINE`, that is LINE."""
    if len(argv) == 1:
        return argv[0].strip()
    return (_shell_line(_program(argv[0]), argv[1:]) or shlex.join(argv)).strip()


def unwrapped(line: str) -> str:
    """As `command_line`, for a command that is given as one text."""
    tokens = [token for token in shell.tokens(line.strip()) if token[0] != "nested"]
    if not tokens or any(kind != "word" for kind, _ in tokens):
        return line
    program, *args = (text for _, text in tokens)
    return (_shell_line(_program(program), args) or line).strip()


def same_command(one: str, other: str) -> bool:
    """Whether two lines are the same but for their quoting, their spacing and a shell around."""
    first, second = (list(shell.tokens(unwrapped(line).strip())) for line in (one, other))
    return first == second


def outermost_commands(line: str) -> list[list[str]]:
    """The programs that the shell itself starts, each with its arguments."""
    parts = shell.commands(_HERE_DOCUMENT.sub(r"\g<rest>", unwrapped(line)))
    commands = (_without_preamble(words) for words, _ in parts)
    return [words for words in commands if words and words[0] not in _PREPARERS]


def innermost_commands(line: str) -> list[list[str]]:
    """As `outermost_commands`, with what `sudo`, `sh -c` and their like start in their place."""
    return [[c.word, *c.args] for c in _commands(line) if c.word not in _PREPARERS]


def deletes(line: str) -> bool:
    return any(map(_deletes, _commands(line)))


def only_looks(line: str) -> bool:
    """Whether the line does no more than list, search or show files."""
    commands = list(_commands(line))
    return bool(commands) and all(
        c.program in _LOOKERS and not c.writes and not _deletes(c) for c in commands
    )


def files_shown(line: str) -> list[str]:
    return [path for c in _commands(line) if c.program == "cat" for path in _viewed(c)]


def misused_program(line: str) -> str | None:
    """The first program on the line whose work a file tool does."""
    for command in _commands(line):
        if command.writes and command.program in ("echo", "printf", "cat"):
            return f"{command.program} >"
        follows = command.program == "tail" and {"-f", "-F", "--follow"} & {*command.args}
        if command.program in _VIEWERS and _viewed(command) and not follows:
            return command.program
        if command.program == "find" and _only_finds_names(command.args):
            return "find -name"
    return None


def _only_finds_names(args: list[str]) -> bool:
    acts = {"-delete", "-exec", "-execdir"} & {*args}
    return bool({"-name", "-iname"} & {*args}) and not acts


def _deletes(command: _Simple) -> bool:
    if command.program == "git":
        dry_run = {"-n", "--dry-run", "--cached"} & {*command.args}
        return _operands(command.args, "Cc")[:1] in (["rm"], ["clean"]) and not dry_run
    return command.program in _DELETERS or (command.program == "find" and "-delete" in command.args)


def _viewed(command: _Simple) -> list[str]:
    operands = _operands(command.args, _VIEWERS[command.program])
    has_script = any(re.fullmatch(r"-\w*[ef]", arg) for arg in command.args)
    if command.program in ("sed", "awk") and not has_script:
        operands = operands[1:]  # the script
    return [path for path in operands + command.reads if not path.startswith("/dev/")]


def _operands(args: list[str], with_value: str) -> list[str]:
    return [args[index] for index in _operand_indexes(args, with_value)]


def _operand_indexes(args: list[str], with_value: str) -> Iterator[int]:
    is_value = False
    for index, arg in enumerate(args):
        if not is_value and not arg.startswith("-"):
            yield index
        is_value = not is_value and bool(re.fullmatch(r"-[A-Za-z]+", arg)) and arg[-1] in with_value


def _program(word: str) -> str:
    return re.split(r"[/\\]", word)[-1].lower().removesuffix(".exe")


def _shell_line(program: str, args: Sequence[str]) -> str | None:
    for index, arg in enumerate(args[:-1] if program in _SHELLS else ()):
        if re.fullmatch(r"-[a-z]*c", arg):
            return args[index + 1]
        if arg.lower() in ("/c", "-command"):
            return " ".join(args[index + 1 :])
    return None


def _commands(line: str, depth: int = 0) -> Iterator[_Simple]:
    for words, redirects in shell.commands(_HERE_DOCUMENT.sub(r"\g<rest>", line)):
        files = [(sign, path) for sign, path in redirects if not path.startswith("/dev/")]
        writes = [path for sign, path in files if re.fullmatch(r"[1&]?>[>|]?", sign)]
        yield from _started(words, writes, [path for sign, path in files if sign == "<"], depth)


def _without_preamble(words: list[str]) -> list[str]:
    return list(dropwhile(lambda word: word in _KEYWORDS or shell.ASSIGNMENT.match(word), words))


def _started(
    words: list[str], writes: list[str], reads: list[str], depth: int
) -> Iterator[_Simple]:
    """The command without `sudo`, `FOO=1` and their like, and then those that it runs in turn."""
    words = _without_preamble(words)
    if not words or depth > 10:
        return
    program, args = _program(words[0]), words[1:]
    if program in _WRAPPERS and args[:1] != ["-v"]:
        inner = next(_operand_indexes(args, _WRAPPERS[program]), len(args))
        yield from _started(args[inner + (program == "timeout") :], writes, reads, depth + 1)
    elif line := _shell_line(program, args):
        yield from _commands(line, depth + 1)
    else:
        yield _Simple(words[0], args, writes, reads)
        for index, arg in enumerate(args if program == "find" else ()):
            if arg in ("-exec", "-execdir"):
                yield from _started(args[index + 1 : index + 20], [], [], depth + 5)
