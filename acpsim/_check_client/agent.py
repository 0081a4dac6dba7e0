"""The agent that a checked client starts: `python -m … SCRATCH reply|hold [FAULT]`."""

import fcntl
import os
import sys
import threading
from typing import BinaryIO

from acpsim._agent.agent import FakeAgent, supervisor_of
from acpsim._check_client.scratch import Scratch
from acpsim.faults._catalogue import from_words
from acpsim.steps import hang, say, think

PROMPT = "hello"
# Each chunk has a multi-byte character for `split-utf8`, and none has anything to mark up.
CHUNKS = ("Ça va, ", "naïve 世界 ", "and 🌍 too")
REPLY = "".join(CHUNKS)


def _end_with_the_run(lifeline: BinaryIO) -> None:
    """For an agent out of the reaper's reach, such as one that a running server has started."""
    fcntl.flock(lifeline, fcntl.LOCK_SH)
    os._exit(1)


def _main(folder: str, turn: str, *faults: str) -> None:
    scratch = Scratch(folder)
    fcntl.flock(os.open(scratch.alive, os.O_WRONLY | os.O_CREAT), fcntl.LOCK_SH)
    lifeline = scratch.lifeline.open("rb")
    threading.Thread(target=_end_with_the_run, args=[lifeline], daemon=True).start()
    steps = [think("Working"), hang()] if turn == "hold" else [say(chunk) for chunk in CHUNKS]
    agent = FakeAgent(script={lambda text: True: steps}, faults=list(map(from_words, faults)))
    supervisor_of(agent).on_fire(lambda name: scratch.fired.touch())  # a kill may come at any time
    agent.serve_stdio(transcript=scratch.transcript, state=scratch.state)


if __name__ == "__main__":
    _main(*sys.argv[1:])
