"""The laws of a host's commands and processes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio
from anyio.abc import ByteReceiveStream

from acpsim._base.tasks import task_group
from acpsim._host.contract import Host
from acpsim._process.spawn import AgentSpawnSpec, HostProcess
from acpsim.laws._runner import Broken, Laws, expect, expect_error

LAWS = Laws()

FAILING = ("sh", "-c", "printf out; printf err >&2; exit 3")
# It ends by itself when its folder is removed, so a host that kills nothing leaks nothing.
HEARTBEAT = ("sh", "-c", "(while echo >> beat; do sleep 0.02; done) & wait")
BEAT = 0.02

_AWKWARD = ("two words", "it's", '"quoted"', "$HOME `id`", "*", "a\\b", "", "é;|&")
_PRINT = ("printf", "%s\\n", *_AWKWARD)
_PRINTED = "".join(f"{word}\n" for word in _AWKWARD)
_VALUE = "a 'b' $c"


@LAWS.add
async def exec_result(host: Host, top: str) -> None:
    """A command's exit code, stdout and stderr come back apart, and a failure raises nothing."""
    result = await host.exec(FAILING)
    expect("code, stdout, stderr", (result.code, result.stdout, result.stderr), (3, "out", "err"))


@LAWS.add
async def exec_arguments(host: Host, top: str) -> None:
    """Arguments arrive as they were: no shell reads them."""
    expect("the arguments, a line each", (await host.exec(_PRINT)).stdout, _PRINTED)


@LAWS.add
async def exec_stdin(host: Host, top: str) -> None:
    """`stdin` is the whole input, however large. Without it the input is empty."""
    text = "é🙂\r\n" * 40_000
    for given, due in ((text, text), (b"bytes", "bytes"), (None, "")):
        expect("the output of cat", (await host.exec(["cat"], stdin=given)).stdout, due)


@LAWS.add
async def exec_cwd(host: Host, top: str) -> None:
    """A command runs in `cwd`, and sees the files of `fs`."""
    await host.fs.write_text(f"{top}/here.txt", "found")
    expect("cat here.txt", (await host.exec(["cat", "here.txt"], cwd=top)).stdout, "found")


@LAWS.add
async def exec_env(host: Host, top: str) -> None:
    """`env` adds to the host's variables, for that command alone."""
    before = await host.exec(["printenv", "HOME"])
    for name, due in (("ACPSIM_LAW", f"{_VALUE}\n"), ("HOME", before.stdout)):
        result = await host.exec(["printenv", name], env={"ACPSIM_LAW": _VALUE})
        expect(f"printenv {name}", result.stdout, due)
    expect("the variable afterwards", (await host.exec(["printenv", "ACPSIM_LAW"])).stdout, "")


@LAWS.add
async def exec_not_found(host: Host, top: str) -> None:
    """A command that does not exist exits 127."""
    expect("the exit code", (await host.exec(["acpsim-no-such-command"])).code, 127)


@LAWS.add
async def exec_output(host: Host, top: str) -> None:
    """`on_output` sees all the output, by stream."""
    seen = {"stdout": "", "stderr": ""}
    await host.exec(FAILING, on_output=lambda name, text: seen.update({name: seen[name] + text}))
    expect("what on_output saw", seen, {"stdout": "out", "stderr": "err"})


@LAWS.add
async def exec_timeout(host: Host, top: str) -> None:
    """After `timeout` the command and its children are killed, and TimeoutError is raised."""
    running = host.exec(HEARTBEAT, cwd=top, timeout=0.1)
    await expect_error("a command that never ends", running, TimeoutError)
    await _expect_silence(host, f"{top}/beat")


@LAWS.add
async def exec_cancel(host: Host, top: str) -> None:
    """Cancelling the call kills the command and its children."""
    async with task_group() as tasks:
        tasks.start_soon(lambda: host.exec(HEARTBEAT, cwd=top))
        while not await host.fs.exists(f"{top}/beat"):
            await anyio.sleep(BEAT)
        tasks.cancel_scope.cancel()
    await _expect_silence(host, f"{top}/beat")


@LAWS.add
async def spawn_pipes(host: Host, top: str) -> None:
    """Bytes flow both ways while a process runs, and closing its stdin gives it the end."""
    data = bytes(range(256)) * 1024
    async with _spawned(host, AgentSpawnSpec("cat")) as process, task_group() as tasks:
        assert process.stdin and process.stdout
        tasks.start_soon(process.stdin.send, data)
        echoed = b""
        while len(echoed) < len(data):
            echoed += await process.stdout.receive()
        expect("what cat gave back", echoed, data)
        expect("returncode while it runs", process.returncode, None)
        await process.stdin.aclose()
        expect("the exit code after the end of stdin", await process.wait(), 0)


@LAWS.add
async def spawn_exit(host: Host, top: str) -> None:
    """What a process wrote stays readable after its end, and its exit code is kept."""
    async with _spawned(host, AgentSpawnSpec(FAILING[0], FAILING[1:])) as process:
        expect("wait() and returncode", (await process.wait(), process.returncode), (3, 3))
        output = await _read_all(process.stdout), await _read_all(process.stderr)
        expect("stdout and stderr", output, ("out", "err"))


@LAWS.add
async def spawn_spec(host: Host, top: str) -> None:
    """The spec's `args`, `env` and `cwd` reach the process as they were."""
    await host.fs.write_text(f"{top}/here.txt", "found")
    for spec, due in (
        (AgentSpawnSpec(_PRINT[0], _PRINT[1:]), _PRINTED),
        (AgentSpawnSpec("printenv", ["ACPSIM_LAW"], {"ACPSIM_LAW": _VALUE}), f"{_VALUE}\n"),
        (AgentSpawnSpec("cat", ["here.txt"], cwd=top), "found"),
    ):
        async with _spawned(host, spec) as process:
            expect(f"the output of {spec.command}", await _read_all(process.stdout), due)
            await process.wait()


@LAWS.add
async def spawn_signals(host: Host, top: str) -> None:
    """`terminate` and `kill` end a process, whose exit code is then minus the signal."""
    for method, due in (("terminate", -15), ("kill", -9)):
        async with _spawned(host, AgentSpawnSpec("cat")) as process:
            assert process.stdin and process.stdout
            await process.stdin.send(b".")
            await process.stdout.receive()
            getattr(process, method)()
            expect(f"the exit code after {method}()", await process.wait(), due)


@asynccontextmanager
async def _spawned(host: Host, spec: AgentSpawnSpec) -> AsyncIterator[HostProcess]:
    process = await host.spawn(spec)
    try:
        yield process
    finally:
        with anyio.move_on_after(2, shield=True), suppress(ProcessLookupError):
            await process.aclose()


async def _read_all(stream: ByteReceiveStream | None) -> str:
    if stream is None:
        raise Broken("expected pipes for stdout and stderr, saw None")
    return b"".join([chunk async for chunk in stream]).decode(errors="replace")


async def _expect_silence(host: Host, beat: str) -> None:
    """A kill on another machine takes a moment, so the heartbeat gets several chances to stop."""
    for _ in range(4):
        with suppress(FileNotFoundError):
            await host.fs.remove(beat)
        await anyio.sleep(12 * BEAT)
        if not await host.fs.exists(beat):
            return
    raise Broken("expected the command's child to be dead, saw it go on writing")
