"""Splits a POSIX shell line far enough to see which programs it starts. It runs nothing."""

import re
from collections.abc import Iterator, Mapping, Sequence

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "ash"}

_TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*)
      | (?P<redirect>(?:\d|&)?>[>|&]?|\d?<[<>&]*-?)
      | (?P<separator>\$\(|[;|&()`\n])
      | (?P<word>(?:'[^']*'|"(?:\\.|[^"\\])*+"|\\.|[^\s;|&()`<>$]|\$(?!\())++)""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_VARIABLE = r"(?P<variable>\$(?:\{(?:\w+|@)\}|[A-Za-z_]\w*|[\d@]))"
_PIECE = re.compile(
    rf"""'(?P<single>[^']*)' | "(?P<double>(?:\\.|[^"\\])*+)" | \\(?P<escaped>.)
       | (?P<home>^~(?=/|$)) | (?P<unclosed>['"]) | {_VARIABLE} | (?P<plain>.\w*)""",
    re.VERBOSE | re.DOTALL,
)
_IN_QUOTES = re.compile(rf'\\(?P<escaped>[$`"\\])|{_VARIABLE}')
_SUBSTITUTION = re.compile(r"\\.|\$\(((?:[^()]|\([^()]*\)?)*+)|`([^`]*)`?", re.DOTALL)


def tokens(
    line: str, variables: Mapping[str, str] | None = None, parameters: Sequence[str] = ()
) -> Iterator[tuple[str, str]]:
    """Each `word`, `redirect`, `separator`, `comment`, `unclosed` quote and `nested` line.

    Words lose their quotes. Given `variables`, then `~`, `$NAME` and `parameters` (`$0` and on) are
    resolved too. Wildcards stay as typed. A nested line is a substitution inside double quotes.
    """

    def value(found: re.Match[str]) -> str:
        if found["escaped"] or variables is None:
            return found["escaped"] or found[0]
        name = found[0].strip("${}")
        if name.isdecimal():
            return "".join(parameters[int(name) : int(name) + 1])
        return "\0".join(parameters[1:]) if name == "@" else variables.get(name, "")

    assigning = True
    for token in _TOKEN.finditer(line):
        if token.lastgroup != "word":
            assigning |= token.lastgroup == "separator"
            yield str(token.lastgroup), token[0]
            continue
        assigning &= bool(ASSIGNMENT.match(token[0]))
        # NUL, which no argument can hold, parts the words that a variable gives.
        text, is_quoted = "", False
        for piece in _PIECE.finditer(token[0]):
            kind = str(piece.lastgroup)
            is_quoted |= kind in ("single", "double") and piece[0] not in ('"$@"', '"${@}"')
            if kind == "double":
                text += _IN_QUOTES.sub(value, piece[kind])
                inner = map("".join, _SUBSTITUTION.findall(piece[kind]))
                yield from (("nested", each) for each in inner if each)
            elif kind == "variable":
                text += value(piece) if assigning else re.sub(r"\s+", "\0", value(piece))
            elif kind == "home":
                text += (variables or {}).get("HOME", "~")
            elif piece[0] != "\\\n":
                text += piece[kind]
            if kind == "unclosed":
                yield kind, piece[0]
        words = [word for word in text.split("\0") if word] or [""] * is_quoted
        yield from (("word", word) for word in words)


def commands(
    line: str, variables: Mapping[str, str] | None = None, parameters: Sequence[str] = ()
) -> Iterator[tuple[list[str], list[tuple[str, str]]]]:
    """The words of each command in a line, and its redirections with their targets."""
    words: list[str] = []
    redirects, redirect = [], ""
    for kind, text in (*tokens(line, variables, parameters), ("separator", "")):
        if kind == "nested":
            yield from commands(text, variables, parameters)
        elif kind == "redirect":
            redirect = text
        elif kind == "word" and redirect:
            redirects.append((redirect, text))
            redirect = ""
        elif kind == "word":
            words.append(text)
        elif kind == "separator":
            if words:
                yield words, redirects
            words, redirects, redirect = [], [], ""


def split_line(
    line: str, variables: Mapping[str, str], parameters: Sequence[str]
) -> tuple[list[list[str]], bool]:
    """The words of each command, and whether the line is one command and nothing else."""
    line = line.strip().rstrip(";")
    is_simple = all(kind in ("word", "comment") for kind, _ in tokens(line))
    return [words for words, _ in commands(line, variables, parameters)], is_simple
