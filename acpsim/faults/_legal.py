"""What the protocol allows. A client must carry on, and lose nothing.

No trigger adds to the reply's text, so a test can expect the same reply under each of these.
"""

from acpsim._protocol.v1.capabilities import OPENS_SESSION
from acpsim.faults._making import (
    COMMANDS,
    STDIO,
    Count,
    Parts,
    Seconds,
    Spawns,
    after,
    before,
    fault,
    owes,
    wire,
)
from acpsim.steps import (
    ask,
    fail,
    parallel,
    pause_stdin,
    plan,
    read_file,
    repeat,
    request,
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
    "a tool's output and the prompt's result are lines above 64 KiB",
    "The line reader has a limit, such as asyncio's 64 KiB; read lines of any length.",
)
def big_frame(size: Count = 200_000, *, spawns: Spawns = None) -> Parts:
    # The result is padded too, so that a client cannot get by on dropping long lines.
    output = tool("Read a large file", kind="read", output="x" * size)
    padding = {"_meta": {"acpsim/padding": "x" * size}}
    return {"hooks": {"session/prompt": {"before": output, "result": padding}}}


@fault(
    "legal",
    "a write ends inside a multi-byte character, and the read sees that boundary",
    "Each read is decoded by itself; split the bytes into lines first, then decode.",
    transports=STDIO,
)
def split_utf8(*, spawns: Spawns = None) -> Parts:
    return before(think("€5 for a café 🌍")) | wire(split_characters=True)


@fault(
    "legal",
    "messages arrive a few bytes at a time",
    "A read is taken for whole messages; keep the bytes until a newline comes.",
    transports=STDIO,
)
def trickle(size: Count = 5, *, spawns: Spawns = None) -> Parts:
    return wire(piece_size=size)


@fault(
    "legal",
    "the session/new result and an update arrive in one write",
    "A read is taken for one message, or the session is set up too late; handle each line in "
    "order, and register the session before the next.",
    conflicts=("trickle", "random-splits", "random-delays"),
    transports=STDIO,
)
def coalesce(*, spawns: Spawns = None) -> Parts:
    return after(COMMANDS, method="session/new")


@fault(
    "legal",
    "thousands of updates come with no pause",
    "A bounded queue drops updates, or each one redraws everything; apply back-pressure, and draw "
    "in batches.",
)
def burst(count: Count = 3000, *, spawns: Spawns = None) -> Parts:
    return before(think("." * count, chunk_size=1))


@fault(
    "legal",
    "1 MB goes to stderr before the reply",
    "The stderr pipe is never read, so the agent blocks; read it all along, or do not pipe it.",
    transports=STDIO,
)
def stderr_flood(size: Count = 1_000_000, *, spawns: Spawns = None) -> Parts:
    line = "debug: " + "." * 72 + "\n"
    return before(stderr((line * (size // len(line) + 1))[:size]))


@fault(
    "legal",
    "initialize is answered late",
    "The handshake's timeout is too short; allow a minute for a cold start.",
)
def slow_start(seconds: Seconds = 2, *, spawns: Spawns = None) -> Parts:
    return before(sleep(seconds), method="initialize")


@fault(
    "legal",
    "stdin goes unread for a while after a session opens",
    "A write or its answer is expected at once; wait for the pipe, and keep reading meanwhile.",
    transports=STDIO,
)
def slow_reader(seconds: Seconds = 2, *, spawns: Spawns = None) -> Parts:
    pause = {"after": pause_stdin(seconds)}
    return {"hooks": dict.fromkeys(OPENS_SESSION, pause)}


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
    question = {"sessionUpdate": "user_message_chunk", "content": {"type": "text", "text": "Go on"}}
    earlier_turn = [
        update(question),
        think("An earlier thought"),
        plan({"content": "An earlier plan", "status": "completed"}),
        tool("An earlier search", kind="search", output="Nothing found"),
        say("An earlier answer"),
    ]
    return before(repeat(turns, earlier_turn), COMMANDS, method="session/load") | owes(after="load")


@fault(
    "legal",
    "the agent's request has the id of the pending prompt",
    "Messages are told apart by id alone; one with a method is a request, whatever its id.",
)
def id_collision(*, spawns: Spawns = None) -> Parts:
    return before(ask()) | wire(ids="colliding")


@fault(
    "legal",
    "the agent's requests have UUIDs for ids",
    "Ids are parsed as numbers; send each id back as it came.",
)
def string_ids(*, spawns: Spawns = None) -> Parts:
    return before(ask()) | wire(ids="uuid")


@fault(
    "legal",
    "an id is used again once it is answered, so each turn starts at 0",
    "An id that was seen before is dropped as a repeat; forget an id once it is answered.",
)
def id_reuse(*, spawns: Spawns = None) -> Parts:
    return before(ask(), ask("May I go on again?")) | wire(ids="reused")


@fault(
    "legal",
    "the agent waits for any answer to a request that the client does not know",
    "Unknown requests are ignored; answer them with the error -32601.",
)
def unknown_request(*, spawns: Spawns = None) -> Parts:
    return before(request("_acpsim/unknown", {}))


@fault(
    "legal",
    "sessions get -32000 until authenticate succeeds",
    "The error -32000 is not handled; log in with an offered method and try again, or tell the "
    "user to.",
    outcome="either",
)
def auth_required(*, spawns: Spawns = None) -> Parts:
    return {"options": {"require_auth": True}}


@fault(
    "legal",
    "the prompt fails with -32603, and the reason is only in data",
    "Only the error's message is shown; show its data too.",
    outcome="error",
)
def error_data(reason: str = "the monthly quota is used up", *, spawns: Spawns = None) -> Parts:
    return before(fail("Internal error", data={"details": reason}))


@fault(
    "legal",
    "after a cancel, the turn waits for its permission request to be answered",
    "A cancel leaves permission requests open; answer each with the outcome cancelled.",
)
def hold_permission(*, spawns: Spawns = None) -> Parts:
    return before(ask()) | wire(on_cancel="hold") | owes(after="cancel")


@fault(
    "legal",
    "two permission requests are outstanding at once",
    "A new permission request replaces the open one; keep them by request id, and answer each.",
)
def parallel_permissions(same_call: bool = False, *, spawns: Spawns = None) -> Parts:
    both = parallel(ask("May I do this?"), ask("May I do that?"))
    return before(tool("Do two things", do=both) if same_call else both)


@fault(
    "legal",
    "permission options have unusual ids, and none is allow_once",
    "An option is picked by a fixed id or place; pick one of those offered, by its kind.",
)
def odd_options(*, spawns: Spawns = None) -> Parts:
    options = [
        {"optionId": "no, thanks", "name": "No", "kind": "reject_once"},
        {"optionId": "0", "name": "Yes, always", "kind": "allow_always"},
    ]
    return before(ask(options=options))


@fault(
    "legal",
    "the agent reads a file that is missing, and expects an error",
    "A failed read escapes the handler, or gives empty text; answer with an error, such as -32002.",
    needs=("fs.readTextFile",),
    versions=(1,),
)
def read_missing(*, spawns: Spawns = None) -> Parts:
    read = tool("Read a missing file", kind="read", do=read_file("acpsim-missing.txt"))
    return before(read) | owes(answer=("fs/read_text_file", "error"))


@fault(
    "legal",
    "writes end at points drawn from a seed",
    "A read is taken for whole messages; keep the bytes until a newline comes.",
    transports=STDIO,
)
def random_splits(seed: int = 0, *, spawns: Spawns = None) -> Parts:
    return wire(split_seed=seed)


@fault(
    "legal",
    "some messages wait up to 2 ms, as drawn from a seed",
    "The order of events rests on timing; wait for messages, not for time.",
)
def random_delays(seed: int = 0, *, spawns: Spawns = None) -> Parts:
    return wire(delay_seed=seed)
