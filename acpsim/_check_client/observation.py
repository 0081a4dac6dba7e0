"""What was seen of one run, and what the run with no fault has shown to be usual."""

import re
from typing import Literal

import msgspec

from acpsim._check_client.conversation import Conversation
from acpsim._check_client.output import Output
from acpsim._host.commands import signal_name

_BAD_NEWS = re.compile(
    "error|fail|exit|died|dead|crash|clos|disconnect|terminat|lost|stopp|unable|cannot|could|"
    "refus|denied|unsupported|incompatible|mismatch|required|invalid|abort|unexpected"
)


class Usual(msgspec.Struct, frozen=True, kw_only=True):
    """What a client can be held to. A bug that shows with no fault is not held against each fault.

    `reply` is how it prints a reply. `ending` is whether it exits with status 0, with another, or
    never. `words` are those that it prints after a healthy turn.
    """

    reply: Literal["whole", "pieces", None] = "whole"
    ending: Literal["success", "failure", "never"] = "success"
    allowed_rules: frozenset[str] = frozenset()
    words: frozenset[str] = frozenset()

    def shows(self, output: Output, chunks: tuple[str, ...]) -> bool:
        if self.reply == "whole":
            return output.has("".join(chunks))
        return self.reply is None or output.has(*chunks)

    def complaints(self, output: Output) -> set[str]:
        """Words of bad news that a healthy turn does not bring."""
        return set(filter(_BAD_NEWS.search, output.words() - self.words))


class Observation(msgspec.Struct, kw_only=True):
    """`code` is None if the client did not exit. `took` is by the run's clock.

    `prompts` is how many the command was to send, and `agent_error` a failure of our own.
    """

    code: int | None
    took: float
    output: Output
    talk: Conversation
    prompts: int
    fired: bool
    agent_error: str
    interrupted: bool
    left_agent: bool
    can_approve: bool

    def exit(self) -> str:
        code = self.code or 0
        if code >= 0:
            return f"exited with status {code}"
        return f"died of {signal_name(code) or -code}"
