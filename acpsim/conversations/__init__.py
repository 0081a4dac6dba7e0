"""Long dialogues among several agents: capture one once, restore it, and go on from there."""

from acpsim.conversations._messages import Conversation, Message, Metrics, Size
from acpsim.conversations._run import Agent, Run, Step, StepResult, run_conversation
from acpsim.conversations._saved import SavedConversations

__all__ = [
    "Agent",
    "Conversation",
    "Message",
    "Metrics",
    "Run",
    "SavedConversations",
    "Size",
    "Step",
    "StepResult",
    "run_conversation",
]
