"""Where the protocol is silent, or the agent is newer. A client should carry on."""

from acpsim.faults._making import (
    COMMANDS,
    STDIO,
    Parts,
    Seconds,
    Spawns,
    after,
    before,
    fault,
    owes,
    wire,
)
from acpsim.steps import run, say, tool, update


@fault(
    "unspecified",
    "an update comes before the session/new result",
    "Updates for a session that is not known yet are refused; keep them until session/new is "
    "answered.",
)
def early_update(*, spawns: Spawns = None) -> Parts:
    return before(COMMANDS, method="session/new")


@fault(
    "unspecified",
    "a message chunk comes after the prompt's result",
    "The turn's state is gone when the chunk comes; take updates at any time.",
)
def late_update(*, spawns: Spawns = None) -> Parts:
    return after(say(" (a late chunk)"))


@fault(
    "unspecified",
    "an update is of a kind from a newer protocol",
    "The kinds of update are a closed list; skip those that you do not know.",
    rule="unknown-update",
)
def unknown_update(*, spawns: Spawns = None) -> Parts:
    return before(update({"sessionUpdate": "weather_update", "outlook": "fair"}))


@fault(
    "unspecified",
    "a result is null where an empty object is due",
    "Every result is taken for an object; read null as an empty one.",
    rule="null-result",
)
def null_result(*, spawns: Spawns = None) -> Parts:
    return wire(null_results=True) | owes(after="load")


@fault(
    "unspecified",
    "lines end in CR LF",
    "The CR stays on the line; strip it, or leave it to the JSON parser as white space.",
    transports=STDIO,
)
def crlf(*, spawns: Spawns = None) -> Parts:
    return wire(line_end=b"\r\n")


@fault(
    "unspecified",
    "terminal/create has a whole shell line as its command, and no args",
    "The command is run as a program's name; with no args, hand it to a shell.",
    needs=("terminal",),
    versions=(1,),
)
def shell_command(*, spawns: Spawns = None) -> Parts:
    line = tool("Run a shell line", kind="execute", do=run("echo one && echo two", args=[]))
    return before(line) | owes(answer=("terminal/create", "result"))


@fault(
    "unspecified",
    "the process outlives SIGTERM and the end of stdin",
    "The agent is only asked to end; kill it if it is still there after a short wait.",
    transports=STDIO,
)
def ignore_shutdown(seconds: Seconds = 60, *, spawns: Spawns = None) -> Parts:
    return wire(outlive_shutdown=seconds) | owes(ends_agent=True)
