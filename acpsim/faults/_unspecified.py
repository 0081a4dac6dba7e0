"""Where the protocol is silent, or the agent is newer. A client should carry on."""

from acpsim.faults._legal import COMMANDS, Parts, Seconds, after, before, wire
from acpsim.faults._making import fault
from acpsim.steps import run, say, tool, update


@fault("unspecified", "an update comes before the session/new result")
def early_update() -> Parts:
    return before(COMMANDS, method="session/new")


@fault("unspecified", "a message chunk comes after the prompt's result")
def late_update() -> Parts:
    return after(say(" (a late chunk)"))


@fault("unspecified", "an update is of a kind from a newer protocol", rule="unknown-update")
def unknown_update() -> Parts:
    return before(update({"sessionUpdate": "weather_update", "outlook": "fair"}))


@fault("unspecified", "a result is null where an empty object is due", rule="null-result")
def null_result() -> Parts:
    return wire(null_results=True)


@fault("unspecified", "lines end in CR LF")
def crlf() -> Parts:
    return wire(line_end=b"\r\n")


@fault(
    "unspecified",
    "terminal/create has a whole shell line as its command, and no args",
    needs=("terminal",),
)
def shell_command() -> Parts:
    return before(tool("Run a shell line", kind="execute", do=run("echo one && echo two", args=[])))


@fault("unspecified", "the process outlives SIGTERM and the end of stdin")
def ignore_shutdown(seconds: Seconds = 60) -> Parts:
    return wire(outlive_shutdown=seconds)
