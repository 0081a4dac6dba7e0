"""A damaged file either loads or gets an InputError. Nothing else may come of it."""

import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path
from random import Random

import anyio
import pytest

from acpsim import InputError, Transcript, fake_agent
from acpsim.cases import load_case
from acpsim.conversations import Conversation
from acpsim.plugs import file_state_store
from tests.wire import ACPSIM, NEW, SESSION, line

SAMPLES = Path(__file__).parents[1] / "samples"
FILES = 20_000 if os.environ.get("ACPSIM_STRESS") == "full" else 60
PIECES = (
    b'null true -1 1e999 0 [] {} "" [[ ]] : , " \\ud83d &a *a <<: !!set \xff \x00 - ? ~'.split()
)


def damaged(data, random):
    for _ in range(random.randrange(1, 3)):
        tokens = list(re.finditer(rb'"[^"\n]*"|[\w.-]+|\[[^][\n]*\]|\{[^{}\n]*\}', data))
        start, end = random.choice(tokens).span()
        data = (
            data[:start]
            + random.choice([random.choice(PIECES), random.choice(tokens)[0]])
            + data[end:]
        )
    return data[: random.randrange(len(data))] if random.random() < 0.05 else data


def open_transcript(path):
    transcript = Transcript.load(path)
    assert all(str(found) for found in transcript.violations + transcript.warnings)
    assert str(transcript) and transcript.mermaid()
    fake_agent(replay=transcript)


def open_plug_state(path):
    anyio.run(file_state_store(path.parent).list)


LOADERS = {
    "script-v1.yaml": lambda path: fake_agent(script=path),
    "case-v1.acp.yaml": load_case,
    "conversation-v1.json": Conversation.load,
    "transcript-v1.jsonl": open_transcript,
    "plug-state-v1.json": open_plug_state,
}


@pytest.mark.parametrize("name", LOADERS)
def test_damaged_files(name, tmp_path):
    path, loaded = tmp_path / name.replace("plug-state-v1", "db.plug"), 0
    for seed in range(FILES):
        path.write_bytes(damaged((SAMPLES / name).read_bytes(), Random(seed)))
        with suppress(InputError):
            LOADERS[name](path)
            loaded += 1
    assert 0 < loaded < FILES


@pytest.mark.slow
def test_damaged_state_files(tmp_path):
    state, codes = tmp_path / "state", set()
    load = line(id=1, method="session/load", params={"sessionId": SESSION, **NEW})
    for seed in range(max(60, FILES // 40)):
        state.write_bytes(damaged((SAMPLES / "state-v1.jsonl").read_bytes(), Random(seed)))
        done = subprocess.run([*ACPSIM, "agent", "--state", state], input=load, capture_output=True)
        assert b"Traceback" not in done.stderr, seed
        codes.add(done.returncode)
    assert codes == {0, 2}
