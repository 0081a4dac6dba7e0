"""What the protocol allows. A client must carry on, and lose nothing.

No trigger adds to the reply's text, so a test can expect the same reply under each of these.
"""

from acpsim._protocol.v1.capabilities import OPENS_SESSION
from acpsim.faults._making import (
    COMMANDS,
    Count,
    Parts,
    Seconds,
    Spawns,
    after,
    before,
    fault,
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


@fault("legal", "a tool's output and the prompt's result are lines above 64 KiB")
def big_frame(size: Count = 200_000, *, spawns: Spawns = None) -> Parts:
    # The result is padded too, so that a client cannot get by on dropping long lines.
    output = tool("Read a large file", kind="read", output="x" * size)
    padding = {"_meta": {"acpsim/padding": "x" * size}}
    return {"hooks": {"session/prompt": {"before": output, "result": padding}}}


@fault("legal", "a write ends inside a multi-byte character, and the read sees that boundary")
def split_utf8(*, spawns: Spawns = None) -> Parts:
    return before(think("€5 for a café 🌍")) | wire(split_characters=True)


@fault("legal", "messages arrive a few bytes at a time")
def trickle(size: Count = 5, *, spawns: Spawns = None) -> Parts:
    return wire(piece_size=size)


@fault(
    "legal",
    "the session/new result and an update arrive in one write",
    conflicts=("trickle", "random-splits", "random-delays"),
)
def coalesce(*, spawns: Spawns = None) -> Parts:
    return after(COMMANDS, method="session/new")


@fault("legal", "thousands of updates come with no pause")
def burst(count: Count = 3000, *, spawns: Spawns = None) -> Parts:
    return before(think("." * count, chunk_size=1))


@fault("legal", "1 MB goes to stderr before the reply")
def stderr_flood(size: Count = 1_000_000, *, spawns: Spawns = None) -> Parts:
    line = "debug: " + "." * 72 + "\n"
    return before(stderr((line * (size // len(line) + 1))[:size]))


@fault("legal", "initialize is answered late")
def slow_start(seconds: Seconds = 2, *, spawns: Spawns = None) -> Parts:
    return before(sleep(seconds), method="initialize")


@fault("legal", "stdin goes unread for a while after a session opens")
def slow_reader(seconds: Seconds = 2, *, spawns: Spawns = None) -> Parts:
    pause = {"after": pause_stdin(seconds)}
    return {"hooks": dict.fromkeys(OPENS_SESSION, pause)}


@fault("legal", "a long tool call gives no output")
def silent_tool(seconds: Seconds = 3, *, spawns: Spawns = None) -> Parts:
    return before(tool("Work in silence", kind="think", do=sleep(seconds)))


@fault("legal", "an update comes between turns")
def idle_update(*, spawns: Spawns = None) -> Parts:
    return after(update({"sessionUpdate": "usage_update", "used": 1000, "size": 200_000}))


@fault("legal", "a turn has a line on stderr, no update, and end_turn", outcome="either")
def empty_turn(*, spawns: Spawns = None) -> Parts:
    return before(stderr("error: the model returned nothing\n"), stop())


@fault("legal", "a long history of every kind comes before the session/load result")
def load_replay(turns: Count = 200, *, spawns: Spawns = None) -> Parts:
    question = {"sessionUpdate": "user_message_chunk", "content": {"type": "text", "text": "Go on"}}
    earlier_turn = [
        update(question),
        think("An earlier thought"),
        plan({"content": "An earlier plan", "status": "completed"}),
        tool("An earlier search", kind="search", output="Nothing found"),
        say("An earlier answer"),
    ]
    return before(repeat(turns, earlier_turn), COMMANDS, method="session/load")


@fault("legal", "the agent's request has the id of the pending prompt")
def id_collision(*, spawns: Spawns = None) -> Parts:
    return before(ask()) | wire(ids="colliding")


@fault("legal", "the agent's requests have UUIDs for ids")
def string_ids(*, spawns: Spawns = None) -> Parts:
    return before(ask()) | wire(ids="uuid")


@fault("legal", "an id is used again once it is answered, so each turn starts at 0")
def id_reuse(*, spawns: Spawns = None) -> Parts:
    return before(ask(), ask("May I go on again?")) | wire(ids="reused")


@fault("legal", "the agent waits for any answer to a request that the client does not know")
def unknown_request(*, spawns: Spawns = None) -> Parts:
    return before(request("_acpsim/unknown", {}))


@fault("legal", "sessions get -32000 until authenticate succeeds", outcome="either")
def auth_required(*, spawns: Spawns = None) -> Parts:
    return {"options": {"require_auth": True}}


@fault("legal", "the prompt fails with -32603, and the reason is only in data", outcome="error")
def error_data(reason: str = "the monthly quota is used up", *, spawns: Spawns = None) -> Parts:
    return before(fail("Internal error", data={"details": reason}))


@fault("legal", "after a cancel, the turn waits for its permission request to be answered")
def hold_permission(*, spawns: Spawns = None) -> Parts:
    return before(ask()) | wire(on_cancel="hold")


@fault("legal", "two permission requests are outstanding at once")
def parallel_permissions(same_call: bool = False, *, spawns: Spawns = None) -> Parts:
    both = parallel(ask("May I do this?"), ask("May I do that?"))
    return before(tool("Do two things", do=both) if same_call else both)


@fault("legal", "permission options have unusual ids, and none is allow_once")
def odd_options(*, spawns: Spawns = None) -> Parts:
    options = [
        {"optionId": "no, thanks", "name": "No", "kind": "reject_once"},
        {"optionId": "0", "name": "Yes, always", "kind": "allow_always"},
    ]
    return before(ask(options=options))


@fault(
    "legal",
    "the agent reads a file that is missing, and expects an error",
    needs=("fs.readTextFile",),
)
def read_missing(*, spawns: Spawns = None) -> Parts:
    return before(tool("Read a missing file", kind="read", do=read_file("acpsim-missing.txt")))


@fault("legal", "writes end at points drawn from a seed")
def random_splits(seed: int = 0, *, spawns: Spawns = None) -> Parts:
    return wire(split_seed=seed)


@fault("legal", "some messages wait up to 2 ms, as drawn from a seed")
def random_delays(seed: int = 0, *, spawns: Spawns = None) -> Parts:
    return wire(delay_seed=seed)
