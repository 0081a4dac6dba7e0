"""The requests of either side, and their answers."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from acpsim._base.errors import NOT_FOUND
from acpsim._fault import Send, Stage
from acpsim._protocol.v1.capabilities import OPENS_SESSION
from acpsim._rpc.peer import Call
from acpsim.faults._making import (
    Int32,
    Parts,
    Spawns,
    before,
    fault,
    owes,
    regardless,
    staged,
    wire,
)
from acpsim.faults._rewriting import Rewriter
from acpsim.steps import (
    ask,
    fail,
    parallel,
    read_file,
    request,
    tool,
)


class _PendingPrompt(Rewriter):
    """v2 answers a prompt at once. This keeps it pending until the agent has asked."""

    _answers: tuple[Callable[[], None], ...] = ()

    def on_answer(self, answer: Callable[[Call, Any], None], call: Call, result: Any) -> None:
        if self.process.version == 2 and call.method == "session/prompt":
            self._answers += (partial(answer, call, result),)
        else:
            answer(call, result)

    def on_send(self, send: Send, line: bytes) -> None:
        send(line)
        sent = self.read(line) if self.process.version == 2 else None
        if sent and (sent.ending or sent.message.keys() >= {"id", "method"}):
            answers, self._answers = self._answers, ()
            for answer in answers:
                answer()


@fault(
    "legal",
    "the agent's request has the id of the pending prompt",
    "Messages are told apart by id alone; one with a method is a request, whatever its id.",
)
def id_collision(*, spawns: Spawns = None) -> Parts:
    return before(regardless(ask())) | wire(ids="colliding", _stages=((_PendingPrompt, None),))


@fault(
    "legal",
    "the agent's requests have UUIDs for ids",
    "Ids are parsed as numbers; send each id back as it came.",
)
def string_ids(*, spawns: Spawns = None) -> Parts:
    return before(regardless(ask())) | wire(ids="uuid")


@fault(
    "legal",
    "an id is used again once it is answered, so each turn starts at 0",
    "An id that was seen before is dropped as a repeat; forget an id once it is answered.",
)
def id_reuse(*, spawns: Spawns = None) -> Parts:
    return before(regardless(ask()), regardless(ask("May I go on again?"))) | wire(ids="reused")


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
    return before(regardless(ask())) | wire(on_cancel="hold") | owes(after="cancel")


@fault(
    "legal",
    "two permission requests are outstanding at once",
    "A new permission request replaces the open one; keep them by request id, and answer each.",
)
def parallel_permissions(same_call: bool = False, *, spawns: Spawns = None) -> Parts:
    both = parallel(regardless(ask("May I do this?")), regardless(ask("May I do that?")))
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
    return before(regardless(ask(options=options)))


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


class _GroupedOptions(Stage):
    def on_options(self, options: Callable[[], Any]) -> Any:
        groups = [
            {"group": maker, "name": maker, "options": [{"value": f"{maker}/m", "name": "M"}]}
            for maker in ("north", "south")
        ]
        select = {"type": "select", "currentValue": "north/m", "options": groups}
        grouped = {"id": "acpsim-model", "name": "Model", "category": "model", **select}
        given = options()
        return replace(given, config_options=[*(given.config_options or ()), grouped])

    def on_answer(self, answer: Callable[[Call, Any], None], call: Call, result: Any) -> None:
        if isinstance(result, dict) and "configOptions" in result:
            self.fire()
        answer(call, result)


@fault(
    "legal",
    "a select option's values come in groups",
    "A select's options are taken for a flat list; an entry with options of its own is a group.",
    edition=2,
)
def grouped_options(*, spawns: Spawns = None) -> Parts:
    return staged(_GroupedOptions)


@fault(
    "legal",
    "loading or resuming a session is offered, and fails for this id",
    "A load is expected to succeed; on an error, report it or open a new session, and drop the "
    "old id.",
    outcome="either",
    edition=2,
)
def load_fails(code: Int32 = NOT_FOUND, *, spawns: Spawns = None) -> Parts:
    refuse = {"before": fail("The session could not be loaded", code)}
    return {"hooks": {"session/load": refuse, "session/resume": refuse}} | owes(after="load")


@fault(
    "legal",
    "initialize is answered with a version that the client lacks",
    "The answer's protocolVersion is never read; if you lack that version, say so and disconnect.",
    outcome="error",
    edition=2,
    versions=(1,),  # v2 allows no version above the client's
)
def newer_version(
    version: Annotated[int, Meta(ge=2, le=65535)] = 99, *, spawns: Spawns = None
) -> Parts:
    hooks = {"initialize": {"result": {"protocolVersion": version}}}
    return {"hooks": hooks} | owes(never_calls=(*OPENS_SESSION, "session/prompt"))


@fault(
    "legal",
    "the turn fails with the error code 400",
    "Error codes are a closed list; take any integer, and show the message.",
    outcome="error",
    edition=2,
)
def foreign_error_code(code: Int32 = 400, *, spawns: Spawns = None) -> Parts:
    return before(fail("The model refused the request", code))


@fault(
    "legal",
    "a prompt that comes during a turn is refused",
    "An error is taken for the end of the running turn, or the prompt is dropped; match it by its "
    "id, and send the prompt again after the turn.",
    edition=2,
)
def busy(*, spawns: Spawns = None) -> Parts:
    return {"options": {"reject_busy": "A prompt is already in progress"}} | owes(after="overlap")
