"""The rules that the judge knows, and what it reports."""

from typing import Literal, TypeAlias

import msgspec

from acpsim._traffic.events import Side

Severity: TypeAlias = Literal["error", "warning"]

SPEC = "https://agentclientprotocol.com/protocol/v1/"


class Rule(msgspec.Struct, frozen=True):
    """`page` is the spec's page. Where it is None, it is the page of the message's method."""

    severity: Severity
    side: Literal["agent", "client", "both"]
    page: str | None
    summary: str


class Violation(msgspec.Struct, frozen=True):
    """A breach of the protocol by one `side`, or with the severity `warning`, a doubt.

    `event` is an index into the transcript's `events`, and the number that its ladder shows.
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
        "error", "agent", "initialization", "A supported version is answered with another."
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
        "A terminal whose command or session is over is not released.",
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
    # Doubts
    "unknown-field": Rule(
        "warning", "both", "extensibility", "A field outside `_meta` is not in stable v1."
    ),
    "unknown-update": Rule("warning", "agent", "prompt-turn", "An update is not in stable v1."),
    "unknown-method": Rule(
        "warning", "both", "extensibility", "A method is not in stable v1, and has no leading `_`."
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
        "warning", "both", "initialization", "The connection goes on under a version other than 1."
    ),
    "cancel-overlooked": Rule(
        "warning", "agent", "prompt-turn", "A turn seems to have gone on in spite of a cancel."
    ),
    "unknown-session": Rule(
        "warning", "agent", "session-setup", "A message names a session that never opens."
    ),
    "late-history": Rule(
        "warning", "agent", "session-setup", "A user's message follows the result of a load."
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
}
