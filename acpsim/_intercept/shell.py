"""Splits a POSIX shell line far enough to see which programs it starts."""

import re
from collections.abc import Mapping, Sequence

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)

_VARIABLE = r"\$(?:\{(?P<braced>\w+|@)\}|(?P<name>[A-Za-z_]\w*|[\d@]))"
_PIECE = re.compile(
    rf"""(?P<space>[ \t]+|(?<!\S)\#.*)
    | (?P<redirection>\d*[<>][<>&|]*[ \t]*[^\s;&|()]*)
    | (?P<operator>\$\(|[;&|()`\n])
    | '(?P<single>[^']*)'
    | "(?P<double>(?:[^"\\]|\\[\s\S])*)"
    | \\(?P<escaped>[\s\S])
    | (?P<home>(?<!\S)~(?=[/\s]|$))
    | {_VARIABLE}
    | (?P<plain>.)""",
    re.VERBOSE,
)
_IN_QUOTES = re.compile(rf'\\(?P<escaped>[$`"\\])|{_VARIABLE}')
_SUBSTITUTION = re.compile(r"(?<!\\)(?:\$\(|`)([^)`]*)")


def split_line(
    line: str, variables: Mapping[str, str], parameters: Sequence[str]
) -> tuple[list[list[str]], bool]:
    """The words of each command in a line, and whether the line is one command and nothing else.

    Quotes, `~`, `$NAME` and `parameters` (`$0` and on) are resolved; wildcards stay as typed.
    """

    def value(found: re.Match[str]) -> str:
        if found["escaped"]:
            return found["escaped"]
        name = found["braced"] or found["name"]
        if name == "@":
            return "\0".join(parameters[1:])
        if name.isdecimal():
            return "".join(parameters[int(name) : int(name) + 1])
        return variables.get(name, "")

    # Each command is gathered as one text. NUL, which no argument can hold, parts its words, and
    # `quoted` keeps an empty word from being dropped.
    quoted = "\ud800"
    texts, nested, simple = [""], [], True
    for piece in _PIECE.finditer(line.strip().rstrip(";")):
        match piece.lastgroup:
            case "space":
                texts[-1] += "\0"
            case "redirection":
                texts[-1] += "\0"
                simple = False
            case "operator":
                texts.append("")
            case "single":
                texts[-1] += quoted + piece["single"]
            case "double":
                keep = "" if piece[0] in ('"$@"', '"${@}"') else quoted
                texts[-1] += keep + _IN_QUOTES.sub(value, piece["double"])
                for inner in _SUBSTITUTION.findall(piece["double"]):
                    nested += split_line(inner, variables, parameters)[0]
                    simple = False
            case "escaped":
                texts[-1] += piece["escaped"].strip("\n")
            case "home":
                texts[-1] += variables.get("HOME", "~")
            case "plain":
                texts[-1] += piece[0]
                simple = simple and piece[0] not in "'\""
            case _:
                assigning = all(ASSIGNMENT.match(word) for word in texts[-1].split("\0") if word)
                assigning = assigning and "=" in texts[-1].rpartition("\0")[2]
                texts[-1] += value(piece) if assigning else re.sub(r"\s+", "\0", value(piece))
    commands = [[word.replace(quoted, "") for word in text.split("\0") if word] for text in texts]
    return [words for words in commands + nested if words], simple and len(texts) == 1
