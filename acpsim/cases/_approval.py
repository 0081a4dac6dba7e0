"""Who answers the agent's permission requests in a case."""

import re

from acpsim.cases._calls import ToolCall, tool_key
from acpsim.cases._case import Smart, Strategy


class Approver:
    """A denial wins over an approval, and `maxApprovals` over both."""

    def __init__(self, strategy: Strategy) -> None:
        self._config = strategy.config or Smart(default_decision=strategy.type != "auto-deny")
        self._approvals = 0
        self.denied_by_default: list[str] = []

    def allows(self, call: ToolCall) -> bool:
        allowed = self._approvals != self._config.max_approvals and self._decide(call)
        self._approvals += allowed
        return allowed

    def _decide(self, call: ToolCall) -> bool:
        config = self._config
        if _names(call, config.denied_tools, config.deny_patterns):
            return False
        if _names(call, config.allowed_tools, config.approve_patterns):
            return True
        if config.default_decision is None:
            if config.allowed_tools or config.approve_patterns:
                self.denied_by_default.append(call.title)
                return False
            return True
        return config.default_decision in (True, "approve", "allow")


def _names(call: ToolCall, tools: tuple[str, ...], patterns: tuple[re.Pattern[str], ...]) -> bool:
    texts = [text for text in (call.title, call.name, call.command, call.line, *call.paths) if text]
    return any(tool_key(tool) in call.keys for tool in tools) or any(
        pattern.search(text) for pattern in patterns for text in texts
    )
