"""What a turn tells of its progress, and how it ends."""

from functools import partial
from typing import Literal

from acpsim._rpc.messages import Json
from acpsim.faults._making import (
    COMMANDS,
    Count,
    Parts,
    Seconds,
    Spawns,
    after,
    before,
    before_each,
    by_version,
    chunk,
    fault,
    owes,
    regardless,
    staged,
    tool_update,
)
from acpsim.faults._rewriting import OtherEnding
from acpsim.steps import (
    Steps,
    Turn,
    ask,
    plan,
    repeat,
    say,
    sleep,
    stderr,
    stop,
    think,
    tool,
    update,
)


@fault(
    "legal",
    "a long tool call gives no output",
    "Silence is taken for a dead agent; do not time out while a tool call is in progress.",
)
def silent_tool(seconds: Seconds = 3, *, spawns: Spawns = None) -> Parts:
    return before(tool("Work in silence", kind="think", do=sleep(seconds)))


@fault(
    "legal",
    "an update comes between turns",
    "Updates are only read during a turn; read for as long as the process lives.",
)
def idle_update(*, spawns: Spawns = None) -> Parts:
    return after(update({"sessionUpdate": "usage_update", "used": 1000, "size": 200_000}))


@fault(
    "legal",
    "a turn has a line on stderr, no update, and end_turn",
    "A turn is expected to have text; report an empty one, with the agent's stderr.",
    outcome="either",
)
def empty_turn(*, spawns: Spawns = None) -> Parts:
    return before(stderr("error: the model returned nothing\n"), stop())


@fault(
    "legal",
    "a long history of every kind comes before the session/load result",
    "The session is unknown until the result, or history is taken for a reply; register it first, "
    "and keep what precedes the result apart.",
)
def load_replay(turns: Count = 200, *, spawns: Spawns = None) -> Parts:
    earlier_turn = [
        chunk("user_message_chunk", "Go on"),
        think("An earlier thought"),
        plan({"content": "An earlier plan", "status": "completed"}),
        tool("An earlier search", kind="search", output="Nothing found"),
        say("An earlier answer"),
    ]
    return before(repeat(turns, earlier_turn), COMMANDS, method="session/load") | owes(after="load")


@fault(
    "legal",
    "a message chunk has an empty text, and only _meta to tell",
    "An empty chunk is taken for the end of the reply; only the end of the turn is.",
    edition=2,
)
def empty_chunk(*, spawns: Spawns = None) -> Parts:
    empty = partial(chunk, "agent_message_chunk", "", _meta={"usage": {"totalTokens": 12}})
    return before(by_version(empty(), empty(messageId="acpsim-empty")))


_BARE_TITLE, _COMMAND = "Preparing a command", "ls acpsim-details"


def _late_details(turn: Turn) -> Steps:
    call_id, details = f"late-details-{turn.number}", {"command": _COMMAND}
    fill_in = tool_update(call_id, title=_COMMAND, kind="execute", rawInput=details)
    do = [fill_in, ask(_COMMAND)]
    return regardless(tool(_BARE_TITLE, tool_call_id=call_id, raw_input={}, do=do))


@fault(
    "legal",
    "a tool call opens with a bare title and no input, and an update fills them in",
    "A tool call is read once, when it opens; merge each update into it before you show or "
    "approve it.",
    edition=2,
)
def late_tool_details(*, spawns: Spawns = None) -> Parts:
    return before_each(_late_details) | owes(shows_with=((_BARE_TITLE, _COMMAND),))


@fault(
    "legal",
    "one diff's oldText is null, and another's is absent",
    "A diff's oldText is taken for a text; without one, the file is new.",
    edition=2,
    versions=(1,),
)
def new_file_diff(*, spawns: Spawns = None) -> Parts:
    diff = {"type": "diff", "newText": "A new file\n"}
    diffs: list[Json] = [
        {**diff, "path": "acpsim-a.txt", "oldText": None},
        {**diff, "path": "acpsim-b.txt"},
    ]
    return before(tool("Create two files", kind="edit", content=diffs))


@fault(
    "legal",
    "the turn ends with max_tokens, max_turn_requests or refusal",
    "Only end_turn ends the wait, or the stop reason is never read; end the turn at any reason, "
    "and tell the user of this one.",
    outcome="either",
    edition=2,
)
def early_stop(
    reason: Literal["max_tokens", "max_turn_requests", "refusal"] = "max_tokens",
    *,
    spawns: Spawns = None,
) -> Parts:
    return staged(OtherEnding, {"stopReason": reason}) | owes(reports=reason)
