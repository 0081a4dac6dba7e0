"""The checks of ACP v1, one topic a module. Each instance follows one process."""

from acpsim._judge.v1.files import Files
from acpsim._judge.v1.handshake import Handshake
from acpsim._judge.v1.history import History
from acpsim._judge.v1.paths import Paths
from acpsim._judge.v1.questions import Questions
from acpsim._judge.v1.sessions import Sessions
from acpsim._judge.v1.settings import Settings
from acpsim._judge.v1.subagents import Subagents
from acpsim._judge.v1.terminals import Terminals
from acpsim._judge.v1.tools import Tools
from acpsim._judge.v1.turns import Turns

CHECKS = (
    *(Handshake, Paths, History, Sessions, Subagents, Settings),
    *(Turns, Tools, Questions, Files, Terminals),
)
