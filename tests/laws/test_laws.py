import os
import subprocess
from contextlib import suppress
from dataclasses import replace

import anyio
import pytest

from acpsim import ExecResult, FileStat, HostInfo, InputError, local_host, memory_host
from acpsim.laws import HOST_LAWS, STATE_STORE_LAWS, LawFailure, check_host, check_state_store
from acpsim.plugs import StoredPlugState, file_state_store, memory_state_store

pytestmark = pytest.mark.anyio
one_backend = pytest.mark.parametrize("anyio_backend", ["asyncio"])


@pytest.mark.parametrize("factory", [memory_host, local_host])
async def test_our_hosts_pass(factory, tmp_path):
    report = await check_host(factory, folder=tmp_path)
    assert report.passed == [law.name for law in HOST_LAWS]
    assert os.listdir(tmp_path) == []


async def test_our_stores_pass(tmp_path):
    for factory in (memory_state_store, lambda: file_state_store(tmp_path)):
        assert len((await check_state_store(factory)).passed) == len(STATE_STORE_LAWS)


async def then(call, change):
    return change(await call)


async def quietly(call):
    with suppress(OSError):
        return await call


async def failing_as(kind, call):
    try:
        return await call
    except OSError:
        raise kind from None


async def appending(real, path, text):
    with open(path, "a") as file:
        file.write(text)


async def raising(real, argv):
    return await anyio.run_process(argv)


async def killing_only_the_leader(real, argv, cwd, timeout=None):
    with subprocess.Popen(argv, cwd=cwd) as process:
        try:
            with anyio.fail_after(timeout):
                await anyio.sleep_forever()
        finally:
            process.kill()


def spawning(**members):
    async def spawn(real, spec):
        process = await real(spec)
        for name, make in members.items():
            setattr(process, name, make(process))
        return process

    return spawn


def flattening(process):
    wait = process.wait
    return lambda: then(wait(), lambda code: min(code, 1))


# Each stands in for one method, and gets the real one first.
BROKEN_HOSTS = {
    "info-fields": ("info", HostInfo(home="")),
    "fs-bytes": ("fs.read_bytes", lambda real, p: then(real(p), lambda data: data[:65536])),
    "fs-text": ("fs.read_text", lambda real, p: then(real(p), lambda t: t.replace("\r\n", "\n"))),
    "fs-overwrite": ("fs.write_text", appending),
    "fs-missing": ("fs.list", lambda real, p: quietly(real(p))),
    "fs-wrong-kind": ("fs.list", lambda real, p: failing_as(FileNotFoundError, real(p))),
    "fs-mkdir": ("fs.mkdir", lambda real, p, **_: real(p, parents=True, exist_ok=True)),
    "fs-list": ("fs.list", lambda real, p: then(real(p), lambda names: names[1:])),
    "fs-stat": ("fs.stat", lambda real, p: then(real(p), lambda s: FileStat(s.is_dir, 1))),
    "fs-exists": ("fs.exists", lambda real, p: then(real(p), lambda _: os.path.isfile(p))),
    "fs-remove": ("fs.remove", lambda real, p, **_: real(p, recursive=True)),
    "fs-rename": ("fs.rename", lambda real, a, b: quietly(real(a, b))),
    "exec-result": ("exec", lambda real, a: then(real(a), lambda r: ExecResult(r.code, "outerr"))),
    "exec-arguments": ("exec", lambda real, argv: real([word for word in argv if word])),
    "exec-stdin": ("exec", lambda real, argv, stdin: real(argv, stdin=stdin[:65536])),
    "exec-cwd": ("exec", lambda real, argv, cwd: real(argv)),
    "exec-env": ("exec", lambda real, argv, env=None: real(argv)),
    "exec-not-found": ("exec", raising),
    "exec-output": ("exec", lambda real, argv, on_output: real(argv)),
    "exec-timeout": ("exec", killing_only_the_leader),
    "exec-cancel": ("exec", killing_only_the_leader),
    "spawn-pipes": ("spawn", lambda real, s: real(replace(s, command="head", args=["-c9"]))),
    "spawn-exit": ("spawn", spawning(wait=flattening)),
    "spawn-spec": ("spawn", lambda real, spec: real(replace(spec, env={}))),
    "spawn-signals": ("spawn", spawning(terminate=lambda process: process.kill)),
}


def broken(subject, member, fault):
    *path, name = member.split(".")
    owner = subject.fs if path else subject
    real = getattr(owner, name)
    setattr(owner, name, (lambda *a, **k: fault(real, *a, **k)) if callable(fault) else fault)
    return subject


@pytest.mark.slow
@one_backend
@pytest.mark.parametrize("law", HOST_LAWS, ids=str)
async def test_a_broken_host_fails(law, tmp_path):
    with pytest.raises(LawFailure, match=f"(?s){law.name}: .*expected .*, saw ") as caught:
        host = broken(local_host(), *BROKEN_HOSTS[law.name])
        await check_host(lambda: host, only=law, folder=tmp_path)
    assert list(caught.value.failures) == [law.name]
    assert "TypeError" not in str(caught.value)


class DictStore:
    """It keeps the very objects that it is given."""

    def __init__(self):
        self.records = {}

    async def load(self, id):
        return self.records.get(id)

    async def save(self, record):
        self.records[record.id] = record

    async def delete(self, id):
        self.records.pop(id, None)

    async def list(self):
        return sorted(self.records.values(), key=lambda record: record.id)


class TornStore(DictStore):
    async def save(self, record):
        await super().save(replace(record, state=""))
        await anyio.sleep(0)
        await super().save(record)

    async def load(self, id):
        await anyio.sleep(0)
        return await super().load(id)


class FirstWins(DictStore):
    async def save(self, record):
        self.records.setdefault(record.id, record)


def store_with(member, fault):
    return lambda: broken(memory_state_store(), member, fault)


BROKEN_STORES = {
    "store-missing": store_with("load", lambda real, id: then(real(id), lambda r: r or {})),
    "store-round-trip": store_with("save", lambda real, r: real(replace(r, state=r.state or None))),
    "store-replace": FirstWins,
    "store-delete": store_with("delete", lambda real, id: real("other")),
    "store-list": store_with("list", lambda real: then(real(), lambda found: found[::-1])),
    "store-copies": DictStore,
    "store-ids": store_with("save", lambda real, r: real(replace(r, id=r.id.lower()))),
    "store-atomic": TornStore,
}


@one_backend
@pytest.mark.parametrize("law", STATE_STORE_LAWS, ids=str)
async def test_a_broken_store_fails(law):
    factory = BROKEN_STORES[law.name]
    with pytest.raises(LawFailure, match=f"(?s){law.name}: .*expected .*, saw ") as caught:
        await check_state_store(factory, only=law.name)
    assert "expected no error" not in str(caught.value)


async def test_picking_and_skipping():
    report = await check_host(memory_host, only=["spawn", "fs-stat"], skip={"spawn-spec": "no cwd"})
    assert report.passed == ["spawn-pipes", "spawn-exit", "spawn-signals", "fs-stat"]
    assert report.skipped == {"spawn-spec": "no cwd"}
    for options, words in (
        ({"only": "fs-stats"}, "did you mean 'fs-stat'"),
        ({"only": []}, "names no law"),
        ({"skip": ["fs"]}, "reasons"),
    ):
        with pytest.raises(InputError, match=words):
            await check_host(memory_host, **options)


async def test_a_law_that_hangs_fails():
    host = memory_host(exec=lambda call: anyio.sleep_forever())
    with pytest.raises(LawFailure, match="an end within 0.01 s"):
        await check_host(lambda: host, only="exec-result", timeout=0.01)


async def test_a_store_in_use_is_left_alone():
    store = memory_state_store([record := StoredPlugState("db", 1, {})])
    with pytest.raises(InputError, match="make an empty one"):
        await check_state_store(lambda: store)
    assert await store.list() == [record]
