"""What only ACP v2 can do to a client: there a prompt is acknowledged, and `idle` ends the work."""

from base64 import b64encode
from collections.abc import Callable
from functools import partial
from typing import Any

from acpsim._base.errors import INTERNAL_ERROR
from acpsim._fault import Send, Stage
from acpsim._protocol.events import text_of
from acpsim._rpc.messages import Json
from acpsim.faults._making import (
    Parts,
    Spawns,
    after,
    before,
    before_each,
    fault,
    owes,
    staged,
    text_block,
    tool_update,
)
from acpsim.faults._rewriting import OtherEnding, Rewriter, Sent
from acpsim.steps import Step, Steps, Turn, fail, notify, say, think, tool

_fault = partial(fault, edition=2, versions=(2,))


def _exactly(kind: str, /, **fields: Any) -> Step:
    """An update that the agent takes no note of."""
    return notify("session/update", {"update": {"sessionUpdate": kind, **fields}})


class _StaleIdle(Rewriter):
    def rewrite(self, sent: Sent) -> list[Any] | None:
        if not sent.begins:
            return None
        background = {key: sent.update[key] for key in sent.update.keys() & {"background"}}
        return [
            sent.beside("state_update", state="idle", **self.setting, **background),
            sent.message,
        ]


@_fault(
    "legal",
    "an idle snapshot, with or without an old stop reason, comes before the turn's running",
    "Any idle is taken for the end of the turn; only one that follows the work is.",
)
def stale_idle(old_reason: bool = True, *, spawns: Spawns = None) -> Parts:
    return staged(_StaleIdle, {"stopReason": "end_turn"} if old_reason else {})


@_fault(
    "legal",
    "the prompt succeeds, and the work ends with the stop reason error",
    "Only an error response is taken for a failure; read the stop reason of idle, and show its "
    "error.",
    outcome="error",
)
def error_stop(*, spawns: Spawns = None) -> Parts:
    error = {"code": INTERNAL_ERROR, "message": "The model's stream broke off"}
    return staged(OtherEnding, {"stopReason": "error", "error": error})


class _LateAck(Rewriter):
    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self._held: dict[str | None, list[Json]] = {}

    def rewrite(self, sent: Sent) -> list[Any] | None:
        if sent.answers_prompt and sent.session not in self._held:
            self._held[sent.session] = [sent.message]
            return []
        if sent.ending and sent.session in self._held:
            return [sent.message, *self._held.pop(sent.session)]
        return None


@_fault(
    "legal",
    "the prompt's result follows the idle that ends its work",
    "Updates are only awaited once the prompt is answered; follow them from the moment that it is "
    "sent.",
    conflicts=("id-collision",),
)
def late_ack(*, spawns: Spawns = None) -> Parts:
    return staged(_LateAck)


@_fault(
    "legal",
    "the idle that ends the work has no stop reason",
    "A stop reason is required, or awaited; an idle after work ends it, with or without one.",
)
def no_stop_reason(*, spawns: Spawns = None) -> Parts:
    return staged(OtherEnding, {})


class _FirstChunk(Rewriter):
    """Rewrites the first chunk of each message."""

    _seen: frozenset[tuple[str | None, str]] = frozenset()

    def rewrite(self, sent: Sent) -> list[Any] | None:
        key = sent.session, sent.update.get("messageId", "")
        if not sent.is_reply_chunk or key in self._seen:
            return None
        self._seen |= {key}
        text = text_of(sent.update.get("content"))
        return self.setting(sent, key[1], text) if text else None


def _draft_first(sent: Sent, message_id: str, text: str) -> list[Any]:
    return [
        sent.beside("agent_message_chunk", messageId=message_id, content=text_block("A draft. ")),
        sent.beside("agent_message", messageId=message_id, content=[sent.update["content"]]),
    ]


@_fault(
    "legal",
    "agent_message replaces a message's chunks, and more chunks append to it",
    "Chunks are only joined; keep messages by id, and let agent_message replace the content.",
)
def rewrite_message(*, spawns: Spawns = None) -> Parts:
    return staged(_FirstChunk, _draft_first)


def _interleaved(sent: Sent, message_id: str, text: str) -> list[Any]:
    """The start of the text becomes a message of its own, which ends after the next has begun."""
    half, earlier = (len(text) + 1) // 2, f"{message_id}-start"
    pieces = [(earlier, text[:1]), (message_id, text[half:]), (earlier, text[1:half])]
    return [
        sent.beside("agent_message_chunk", messageId=each, content=text_block(piece))
        for each, piece in pieces
    ]


@_fault(
    "legal",
    "the chunks of two messages interleave",
    "Chunks are joined as they come; append each to the message with its id.",
)
def interleaved_messages(*, spawns: Spawns = None) -> Parts:
    return staged(_FirstChunk, _interleaved)


def _cleared(turn: Turn) -> Steps:
    call_id = f"null-clears-{turn.number}"
    fields = dict.fromkeys(["title", "kind", "content", "locations", "rawInput"])
    clear = _exactly("tool_call_update", toolCallId=call_id, **fields)
    given: Any = {"locations": [{"path": "README.md"}], "raw_input": {"query": "a secret"}}
    return tool("Search the files", kind="search", tool_call_id=call_id, do=clear, **given)


@_fault(
    "legal",
    "an update sets a tool call's title, kind, content, locations and input to null",
    "A null is taken for a value, or for no change; it clears the field.",
)
def null_clears(*, spawns: Spawns = None) -> Parts:
    return before_each(_cleared)


_OUTPUT = "acpsim-terminal: 5 € for a café"


def _split_output(turn: Turn) -> Steps:
    data, terminal = f"{_OUTPUT}\n".encode(), {"terminalId": f"split-utf8-{turn.number}"}
    cut = data.index("€".encode()) + 1  # which also leaves padding inside the joined base64
    pieces = [b64encode(piece).decode() for piece in (data[:cut], data[cut:])]
    run = [
        _exactly("terminal_update", command="cat price.txt", **terminal),
        tool_update(terminal["terminalId"], content=[{"type": "terminal", **terminal}]),
        *(_exactly("terminal_output_chunk", data=piece, **terminal) for piece in pieces),
        _exactly("terminal_update", exitStatus={"exitCode": 0}, **terminal),
    ]
    return tool("Show a price", kind="execute", tool_call_id=terminal["terminalId"], do=run)


@_fault(
    "legal",
    "a chunk of a terminal's output ends inside a multi-byte character",
    "Each chunk is decoded as text, or the base64 is joined; decode each to bytes, join those, "
    "and then decode the text.",
)
def split_terminal_utf8(*, spawns: Spawns = None) -> Parts:
    return before_each(_split_output) | owes(shows_with=((_OUTPUT.split()[0], _OUTPUT),))


@_fault(
    "legal",
    "a new session works and goes idle with no prompt",
    "The first idle after a prompt is taken for its end; wait for the prompt's own message first.",
)
def unprompted_work(*, spawns: Spawns = None) -> Parts:
    return after(
        _exactly("state_update", state="running"),
        think("Looking around"),
        _exactly("state_update", state="idle", stopReason="end_turn"),
        method="session/new",
    )


class _Background(Rewriter):
    _count = 0
    _reporting: frozenset[str | None] = frozenset()

    def rewrite(self, sent: Sent) -> list[Any] | None:
        if "state" not in sent.update:
            return None
        if not sent.ending or sent.ending.get("stopReason") == "cancelled":
            # Once background work has been reported, every state must say how it stands.
            is_due = sent.session in self._reporting and "background" not in sent.update
            return [sent.beside("state_update", **sent.update, background=[])] if is_due else None
        self._count += 1
        self._reporting |= {sent.session}
        call, others = (
            {"toolCallId": f"background-{self._count}"},
            sent.update.get("background", []),
        )
        sent.update["background"] = [*others, {"type": "tool_call", **call}]
        return [
            sent.beside("tool_call_update", title="Run the tests", status="in_progress", **call),
            sent.message,
            sent.beside("tool_call_update", status="completed", **call),
            sent.beside("state_update", state="idle", background=others),
        ]


@_fault(
    "legal",
    "a tool call goes on in the background after idle, and a second idle tells of its end",
    "Updates are only taken during work, or each idle ends a turn; take updates at any time, and "
    "an idle with no work before it for a snapshot.",
    conflicts=("back-to-back",),
)
def background_after_idle(*, spawns: Spawns = None) -> Parts:
    return staged(_Background)


@_fault(
    "legal",
    "a resume replays some history, and fails with no replay_complete",
    "The end of the replay is awaited, or its part is kept; on an error, drop what was replayed "
    "and report it.",
    outcome="either",
)
def truncated_replay(*, spawns: Spawns = None) -> Parts:
    steps = say("An earlier answer"), fail("The rest of the history could not be read")
    return before(*steps, method="session/load") | owes(after="load")


class _V1Only(Stage):
    def on_version(self, agree: Callable[[int], int], version: int) -> int:
        self.fire()
        return 1


@_fault(
    "legal",
    "a client that asks for v2 is answered with v1",
    "The answer is read as v2's, and fails to validate; read protocolVersion first, then speak v1 "
    "or say which version is missing.",
    outcome="either",
)
def v1_only(*, spawns: Spawns = None) -> Parts:
    return staged(_V1Only)


def _future_values(turn: Turn) -> Steps:
    call_id = f"future-values-{turn.number}"
    unknown = [
        _exactly("weather_update", outlook="fair"),
        _exactly("tool_call_update", toolCallId=call_id, status="paused"),
        _exactly("tool_call_update", toolCallId=call_id, status="throttled"),
        *(_exactly("state_update", state=state) for state in ("unknown", "dozing", "running")),
    ]
    return tool("Wait for the weather", tool_call_id=call_id, do=unknown)


@_fault(
    "unspecified",
    "an update's kind, a state and a status are from a newer protocol; one state is unknown",
    "Kinds, states and statuses are closed lists; skip an unknown kind, and take an unknown state "
    "or status for busy.",
    rule="unknown-update",
)
def future_values(*, spawns: Spawns = None) -> Parts:
    return before_each(_future_values)


class _ExitAfterAck(Rewriter):
    def on_send(self, send: Send, line: bytes) -> None:
        send(line)
        if self.read(line).answers_prompt:
            self.fire()
            self.output.exit(1)


@_fault(
    "illegal",
    "the process exits after the prompt's result, with no request open",
    "Only pending requests are failed when the agent ends; fail the wait for idle too.",
    outcome="error",
)
def exit_after_ack(*, spawns: Spawns = None) -> Parts:
    return staged(_ExitAfterAck)


class _OtherAck(Rewriter):
    def rewrite(self, sent: Sent) -> list[Any] | None:
        return [sent.message | {"result": self.setting}] if sent.answers_prompt else None


@_fault(
    "illegal",
    "the prompt's result is an empty object",
    "The result's messageId is taken for granted; report a result that lacks it, or go on by the "
    "updates.",
    outcome="either",
    rule="schema",
)
def empty_ack(*, spawns: Spawns = None) -> Parts:
    return staged(_OtherAck, {})


@_fault(
    "illegal",
    "the prompt's result has a stop reason, as in v1, and no messageId",
    "A result with a stop reason is taken for the end of the turn; in v2 only idle is.",
    outcome="either",
    rule="schema",
)
def v1_ack(*, spawns: Spawns = None) -> Parts:
    return staged(_OtherAck, {"stopReason": "end_turn"})


def _without_id(sent: Sent, message_id: str, text: str) -> list[Any]:
    return [sent.beside("agent_message_chunk", content=sent.update["content"])]


@_fault(
    "illegal",
    "a message's first chunk has no messageId",
    "The chunk is dropped in silence, and the turn passes for whole; show it, or report it.",
    outcome="either",
    rule="schema",
)
def chunk_without_id(*, spawns: Spawns = None) -> Parts:
    return staged(_FirstChunk, _without_id)


def _in_array(sent: Sent, message_id: str, text: str) -> list[Any]:
    return [[sent.message]]


@_fault(
    "illegal",
    "a message's first chunk sits in an array, as a JSON-RPC batch",
    "The array is dropped in silence, or taken for an object; unpack it, or report it.",
    outcome="either",
    rule="not-json-rpc",
)
def batch(*, spawns: Spawns = None) -> Parts:
    return staged(_FirstChunk, _in_array)


class _NeverIdle(Rewriter):
    def rewrite(self, sent: Sent) -> list[Any] | None:
        return [] if sent.ends_well else None


@_fault(
    "illegal",
    "the work is done, and no idle says so",
    "The wait for idle has no end; set a deadline, then cancel and end the agent.",
    outcome="either",
)
def never_idle(*, spawns: Spawns = None) -> Parts:
    return staged(_NeverIdle) | owes(deadline=True)
