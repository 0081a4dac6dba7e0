import os
from pathlib import Path

import pytest

from acpsim import InputError
from acpsim.plugs import StoredPlugState, file_state_store, memory_state_store

pytestmark = pytest.mark.anyio

SAMPLE = (Path(__file__).parents[1] / "samples/plug-state-v1.json").read_text("utf-8")
RECORD = StoredPlugState(
    "db", 2, {"url": "postgres://localhost/café", "tables": ["a", "b"], "rows": 3}
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_the_version_1_sample_opens(tmp_path, encoding):
    (tmp_path / "db.plug.json").write_text(SAMPLE, encoding, newline="\r\n")
    (tmp_path / "package.json").write_text("{}")
    assert await file_state_store(tmp_path).list() == [RECORD]


async def test_what_is_written_is_the_sample(tmp_path):
    await file_state_store(tmp_path / "new").save(RECORD)
    assert (tmp_path / "new/db.plug.json").read_text("utf-8") == SAMPLE


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (SAMPLE.replace('"version":1', '"version":2'), "version 2.*upgrade"),
        (SAMPLE[:40], "fix it or delete it"),
        ("[]", "lacks"),
        ("[" * 100_000, "deeper"),
        (SAMPLE.replace('"db"', '"other"'), "rename it to other.plug.json"),
    ],
    ids=["newer", "cut", "foreign", "deep", "misnamed"],
)
async def test_an_unreadable_file_is_refused_and_kept(tmp_path, text, words):
    (file := tmp_path / "db.plug.json").write_text(text, "utf-8")
    store = file_state_store(tmp_path)
    for call in (store.load("db"), store.list(), store.save(RECORD)):
        with pytest.raises(InputError, match=words):
            await call
    assert file.read_text("utf-8") == text


async def test_a_failed_save_leaves_the_old_record(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    store = file_state_store(tmp_path)
    await store.save(RECORD)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="No space"):
        await store.save(StoredPlugState("db", 3, {}))
    assert (await store.list(), os.listdir(tmp_path)) == ([RECORD], ["db.plug.json"])


async def test_the_memory_store_takes_only_what_a_file_can_hold():
    store = memory_state_store([vars(RECORD)])
    with pytest.raises(InputError, match="JSON data"):
        await store.save(StoredPlugState("db", 1, object()))
    assert await store.load("db") == RECORD
