"""The checks of ACP v2. Where its rules are v1's, so are the checks."""

from acpsim._judge.v1.questions import Questions
from acpsim._judge.v1.sessions import Sessions
from acpsim._judge.v1.subagents import Subagents
from acpsim._judge.v2.background import Background
from acpsim._judge.v2.handshake import Handshake
from acpsim._judge.v2.history import History
from acpsim._judge.v2.paths import Paths
from acpsim._judge.v2.prompts import Prompts
from acpsim._judge.v2.settings import Settings
from acpsim._judge.v2.work import Work

CHECKS = (
    *(Handshake, Paths, History, Sessions, Subagents, Settings),
    *(Prompts, Work, Background, Questions),
)
