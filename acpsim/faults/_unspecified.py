"""Where the protocol is silent, or the agent is newer. A client should carry on."""

from acpsim.faults._making import COMMANDS, Parts, Seconds, Spawns, after, before, fault, wire
from acpsim.steps import run, say, tool, update


@fault("unspecified", "an update comes before the session/new result")
def early_update(*, spawns: Spawns = None) -> Parts:
    return before(COMMANDS, method="session/new")


@fault("unspecified", "a message chunk comes after the prompt's result")
def late_update(*, spawns: Spawns = None) -> Parts:
    return after(say(" (a late chunk)"))


@fault("unspecified", "an update is of a kind from a newer protocol", rule="unknown-update")
def unknown_update(*, spawns: Spawns = None) -> Parts:
    return before(update({"sessionUpdate": "weather_update", "outlook": "fair"}))


@fault("unspecified", "a result is null where an empty object is due", rule="null-result")
def null_result(*, spawns: Spawns = None) -> Parts:
    return wire(null_results=True)


@fault("unspecified", "lines end in CR LF")
def crlf(*, spawns: Spawns = None) -> Parts:
    return wire(line_end=b"\r\n")


@fault(
    "unspecified",
    "terminal/create has a whole shell line as its command, and no args",
    needs=("terminal",),
)
def shell_command(*, spawns: Spawns = None) -> Parts:
    return before(tool("Run a shell line", kind="execute", do=run("echo one && echo two", args=[])))


@fault("unspecified", "the process outlives SIGTERM and the end of stdin")
def ignore_shutdown(seconds: Seconds = 60, *, spawns: Spawns = None) -> Parts:
    return wire(outlive_shutdown=seconds)
