"""The rules that the judge knows, and what it reports."""

from typing import Literal, TypeAlias

import msgspec

from acpsim._traffic.events import Side

Severity: TypeAlias = Literal["error", "warning"]

SPEC = "https://agentclientprotocol.com/protocol/"


class Rule(msgspec.Struct, frozen=True):
    """`page` is the spec's page. Where it is None, it is the page of the message's method."""

    severity: Severity
    side: Literal["agent", "client", "both"]
    page: str | None
    summary: str


class Violation(msgspec.Struct, frozen=True):
    """A breach of the protocol by one `side`, or with the severity `warning`, a doubt.

    `event` is an index into the transcript's `events`, and the number that its timeline shows.
    `field` is a path into that message, or None. `spec` is the address of the spec's page.
    """

    rule: str
    side: Side
    message: str
    severity: Severity
    spec: str
    event: int
    field: str | None = None

    def __str__(self) -> str:
        return f"event {self.event}, {self.side}: {self.message} [{self.rule}] {self.spec}"


RULES = {
    # Lines and messages
    "not-json-rpc": Rule("error", "both", "transports", "A line is no JSON-RPC message."),
    "schema": Rule("error", "both", None, "Params or a result do not fit their method's schema."),
    "wrong-direction": Rule("error", "both", "overview", "A side calls one of its own methods."),
    "notification-with-id": Rule("error", "both", None, "A notification has an `id`."),
    "request-without-id": Rule("error", "both", None, "A request has no `id`."),
    "relative-path": Rule("error", "both", "overview", "A path is not absolute."),
    "capability": Rule("error", "both", None, "A message needs what its peer did not advertise."),
    "stray-response": Rule("error", "both", "overview", "A response answers no request."),
    "duplicate-response": Rule("error", "both", "overview", "A request is answered twice."),
    "unanswered-request": Rule(
        "error", "both", None, "A request has no answer, though its sender lived and waited."
    ),
    # The client
    "initialize-first": Rule(
        "error", "client", "initialization", "A call comes before the result of `initialize`."
    ),
    "auth-method": Rule(
        "error", "client", "authentication", "`authenticate` names no method, or a terminal one."
    ),
    "session-not-open": Rule(
        "error", "client", "prompt-turn", "A session is used that this process does not have open."
    ),
    "system-prompt": Rule(
        "error", "client", "session-setup", "A system prompt is empty, or holds more than text."
    ),
    "list-cursor": Rule("error", "client", "session-list", "A cursor is none that the agent gave."),
    "mode-not-offered": Rule("error", "client", "session-modes", "A mode was never offered."),
    "config-not-offered": Rule(
        "error", "client", "session-config-options", "A config option or value was never offered."
    ),
    "permission-option": Rule(
        "error", "client", "tool-calls", "A permission answer names an option that was not offered."
    ),
    "permission-after-cancel": Rule(
        "error", "client", "tool-calls", "An option is selected after the turn was cancelled."
    ),
    "terminal-output-limit": Rule(
        "error", "client", "terminals", "A terminal's output is longer than `outputByteLimit`."
    ),
    # The agent
    "protocol-version": Rule(
        "error",
        "agent",
        "initialization",
        "A supported version is answered with another; in v2, with a higher one.",
    ),
    "duplicate-session-id": Rule(
        "error", "agent", "session-setup", "A new session gets the id of an open one."
    ),
    "history-on-resume": Rule(
        "error", "agent", "session-setup", "History is replayed for a session that is only resumed."
    ),
    "cancel-stop-reason": Rule(
        "error", "agent", "prompt-turn", "A cancelled turn does not end with `cancelled`."
    ),
    "update-after-cancel": Rule(
        "error", "agent", "prompt-turn", "A cancelled turn's update comes after its result."
    ),
    "config-incomplete": Rule(
        "error", "agent", "session-config-options", "The option just set is not in the answer."
    ),
    "terminal-not-open": Rule(
        "error", "agent", "terminals", "A terminal is used that was released, or never created."
    ),
    "terminal-leak": Rule(
        "error",
        "agent",
        "terminals",
        "A terminal is not released before its session or its agent ends.",
    ),
    "elicitation-id": Rule(
        "error", "agent", "elicitation", "An `elicitationId` is in use, or completed but unknown."
    ),
    "subagent-unannounced": Rule(
        "error", "agent", "subagents", "A subagent's traffic comes before its announcement."
    ),
    "subagent-parent": Rule(
        "error", "agent", "subagents", "A subagent changes its parent, or is its own."
    ),
    "not-unique": Rule(
        "error", "agent", "schema", "An id, a value or a command's name is listed twice (v2)."
    ),
    "config-value": Rule(
        "error",
        "agent",
        "session-config-options",
        "An option's current value is not among its values (v2).",
    ),
    "invalid-accepted": Rule("error", "agent", None, "A request succeeds that must be refused."),
    "resume-order": Rule(
        "error",
        "agent",
        "session-setup",
        "A resume lacks its end of replay or its state, or has one too many (v2).",
    ),
    "prompt-not-echoed": Rule(
        "error", "agent", "prompt-turn", "A prompt's id never comes as a user's message (v2)."
    ),
    "idempotency-key": Rule("error", "agent", "prompt-turn", "One key gets two message ids (v2)."),
    "request-not-withdrawn": Rule(
        "error", "agent", "cancellation", "A question of cancelled work is not cancelled too (v2)."
    ),
    "session-closed": Rule(
        "error",
        "agent",
        "session-setup",
        "A message names a session whose close was answered (v2).",
    ),
    "background-work": Rule(
        "error",
        "agent",
        "prompt-turn",
        "Background work is unannounced, left out, or dropped unfinished (v2).",
    ),
    "request-id": Rule(
        "error", "both", "overview", "A request's id is `null`, or that of an open one (v2)."
    ),
    # Doubts
    "unknown-field": Rule(
        "warning", "both", "extensibility", "A field outside `_meta` is not in the protocol."
    ),
    "unknown-update": Rule("warning", "agent", "prompt-turn", "An update is not in the protocol."),
    "unknown-method": Rule(
        "warning",
        "both",
        "extensibility",
        "A method is not in the protocol, and has no leading `_`.",
    ),
    "null-result": Rule("warning", "both", None, "A result is `null` where `{}` is due."),
    "id-in-use": Rule("warning", "both", "overview", "Two open requests of one side share an id."),
    "unreadable-line": Rule(
        "warning", "both", "transports", "A line is past acpsim's limit of size or depth."
    ),
    "left-pending": Rule(
        "warning", "both", None, "A request is open where a file ends that may have been cut short."
    ),
    "other-version": Rule(
        "warning",
        "both",
        "initialization",
        "The connection goes on under a version that is not judged.",
    ),
    "cancel-overlooked": Rule(
        "warning", "agent", "prompt-turn", "A turn seems to have gone on in spite of a cancel."
    ),
    "unknown-session": Rule(
        "warning", "agent", "session-setup", "A message names a session that never opens."
    ),
    "late-history": Rule(
        "warning", "agent", "session-setup", "History follows the result of a load."
    ),
    "config-dropped": Rule(
        "warning", "agent", "session-config-options", "Only the option just set is in the answer."
    ),
    "terminal-left-running": Rule(
        "warning", "agent", "terminals", "A terminal outlives its turn, and is never released."
    ),
    "terminal-output-cut": Rule(
        "warning", "client", "terminals", "Truncated output begins with a broken character."
    ),
    "chunk-after-cancel": Rule(
        "warning", "agent", "prompt-turn", "A chunk follows the result of a cancelled turn."
    ),
    "history-missing": Rule(
        "warning",
        "agent",
        "session-setup",
        "A load replays nothing of a session that has had a turn.",
    ),
    "tool-on-resume": Rule(
        "warning", "agent", "session-setup", "A tool call comes before the result of a resume."
    ),
    "deleted-session-listed": Rule(
        "warning", "agent", "session-delete", "A deleted session is still listed."
    ),
    "unknown-tool-call": Rule(
        "warning", "agent", "tool-calls", "An update names a tool call that was never announced."
    ),
    "tool-left-open": Rule(
        "warning", "agent", "tool-calls", "A turn ends well while one of its tool calls has not."
    ),
    "tool-id-reused": Rule(
        "warning", "agent", "tool-calls", "A new tool call has the id of one that has ended."
    ),
    "config-not-applied": Rule(
        "warning",
        "agent",
        "session-config-options",
        "An option that was set has another value in the answer.",
    ),
    "version-refused": Rule(
        "warning",
        "agent",
        "initialization",
        "A newer version is refused, and not answered with an older one.",
    ),
    "method-missing": Rule(
        "warning", "both", None, "A method that the handshake promised is not found."
    ),
    "line-zero": Rule("warning", "agent", "file-system", "A read begins at line 0."),
    "read-limit": Rule(
        "warning", "client", "file-system", "A read gives more lines than its `limit`."
    ),
    "prompt-overlap": Rule(
        "warning", "client", "prompt-turn", "A prompt is sent during its session's turn (v1)."
    ),
    "subagent-control": Rule(
        "warning",
        "client",
        "subagents",
        "A subagent is prompted, changed or cancelled without its capability.",
    ),
    "work-not-reported": Rule(
        "warning", "agent", "prompt-turn", "A turn ends whose work was never reported (v2)."
    ),
    "refused-prompt-echoed": Rule(
        "warning", "agent", "prompt-turn", "A prompt gets an error, though it was echoed (v2)."
    ),
    "unknown-cursor": Rule(
        "warning",
        "agent",
        "session-setup",
        "A resume succeeds from a cursor that v2 does not have (v2).",
    ),
}
