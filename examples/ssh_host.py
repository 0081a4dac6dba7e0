"""A Host for a Linux machine behind SSH. Its file system runs coreutils there."""

import codecs
import errno
import os
import shlex
import warnings
from contextlib import asynccontextmanager, suppress
from signal import Signals

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream, Process

from acpsim import AgentSpawnSpec, ExecResult, FileStat, HostInfo

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # asyncssh names deprecated ciphers at import
    import asyncssh


@asynccontextmanager
async def ssh_host(host, port, *, private_key, known_hosts, user="runner"):
    async with asyncssh.connect(
        host,
        port,
        username=user,
        client_keys=[asyncssh.import_private_key(private_key)],
        known_hosts=known_hosts.encode(),
        config=None,
        agent_path=None,
    ) as connection:
        system, home = (await connection.run('uname; echo "$HOME"')).stdout.splitlines()
        yield SshHost(connection, HostInfo(host, system.lower(), home))


class SshHost:
    def __init__(self, connection, info):
        self._connection = connection
        self.info = info
        self.fs = SshFiles(connection)

    async def spawn(self, spec):
        # SSH carries one line for the remote shell, so every word is quoted.
        line = "exec " + shlex.join([spec.command, *spec.args])
        if spec.env:
            line = f"export {shlex.join(f'{k}={v}' for k, v in spec.env.items())} && {line}"
        if spec.cwd:
            line = f"cd {shlex.quote(spec.cwd)} && {line}"
        return SshProcess(await self._connection.create_process(line, encoding=None))

    async def exec(self, argv, *, cwd=None, env=None, stdin=None, timeout=None, on_output=None):
        output = {"stdout": "", "stderr": ""}

        async def collect(name, stream):
            decoder = codecs.getincrementaldecoder("utf-8")("replace")
            async for data in stream:
                output[name] += (text := decoder.decode(data))
                if on_output:
                    on_output(name, text)

        async with await self.spawn(AgentSpawnSpec(argv[0], argv[1:], env or {}, cwd)) as process:
            try:
                with anyio.fail_after(timeout):
                    async with anyio.create_task_group() as tasks:
                        tasks.start_soon(collect, "stdout", process.stdout)
                        tasks.start_soon(collect, "stderr", process.stderr)
                        with suppress(anyio.BrokenResourceError):
                            data = stdin.encode() if isinstance(stdin, str) else stdin
                            await process.stdin.send(data or b"")
                        await process.stdin.aclose()
                    return ExecResult(await process.wait(), **output)
            finally:
                process.kill()


class SshFiles:
    def __init__(self, connection):
        self._connection = connection

    async def _run(self, script, *paths, data=b""):
        line = shlex.join(["env", "LC_ALL=C", "sh", "-c", script, "sh", *map(os.fspath, paths)])
        done = await self._connection.run(
            line, input=data or None, stdin=asyncssh.DEVNULL, encoding=None
        )
        if done.returncode == 0:
            return done.stdout
        said = done.stderr.decode(errors="replace").strip()
        code = next((c for c in errno.errorcode if said.endswith(os.strerror(c))), errno.EIO)
        raise OSError(code, said, os.fspath(paths[0]))

    async def read_bytes(self, path):
        return await self._run('cat "$1"', path)

    async def read_text(self, path):
        return (await self.read_bytes(path)).decode()

    async def write_bytes(self, path, data):
        await self._run('tee "$1" > /dev/null', path, data=data)

    async def write_text(self, path, text):
        await self.write_bytes(path, text.encode())

    async def mkdir(self, path, *, parents=False, exist_ok=False):
        above = 'mkdir -p "$(dirname "$1")" && ' if parents else ""
        await self._run(above + ('test -d "$1" || ' if exist_ok else "") + 'mkdir "$1"', path)

    async def list(self, path):
        names = await self._run(r'find "$1/" -mindepth 1 -maxdepth 1 -printf "%f\0"', path)
        return sorted(names.decode().split("\0")[:-1])

    async def stat(self, path):
        size, kind = (await self._run('stat -L -c "%s %F" "$1"', path)).split(maxsplit=1)
        return FileStat(True, 0) if kind == b"directory\n" else FileStat(False, int(size))

    async def exists(self, path):
        return await self._run('test ! -e "$1" || echo', path) != b""

    async def remove(self, path, *, recursive=False):
        await self._run('rm -r "$1"' if recursive else 'rm -d "$1"', path)

    async def rename(self, source, target):
        await self._run('mv -T "$1" "$2"', source, target)


class SshProcess(Process):
    pid = 2**31 - 1  # SSH does not tell it, and no local process has this one
    stdin = stdout = stderr = None

    def __init__(self, remote):
        self._remote = remote
        self.stdin = Writer(remote.stdin)
        self.stdout, self.stderr = Reader(remote.stdout), Reader(remote.stderr)

    @property
    def returncode(self):
        return self._remote.returncode

    async def wait(self):
        await self._remote.wait_closed()
        return 255 if self.returncode is None else self.returncode

    async def aclose(self):
        try:
            await self.stdin.aclose()
            await self.wait()
        finally:
            self._remote.close()

    def send_signal(self, signal):
        with suppress(OSError):  # it has ended
            self._remote.send_signal(Signals(signal).name.removeprefix("SIG"))

    def terminate(self):
        self.send_signal(Signals.SIGTERM)

    def kill(self):
        self.send_signal(Signals.SIGKILL)


class Reader(ByteReceiveStream):
    def __init__(self, reader):
        self._reader = reader

    async def receive(self, max_bytes=65536):
        if data := await self._reader.read(max_bytes):
            return data
        raise anyio.EndOfStream

    async def aclose(self):
        pass  # SSH cannot close one output of a command


class Writer(ByteSendStream):
    def __init__(self, writer):
        self._writer = writer

    async def send(self, item):
        try:
            self._writer.write(item)
            await self._writer.drain()
        except OSError as error:
            raise anyio.BrokenResourceError from error

    async def aclose(self):
        with suppress(OSError):
            self._writer.write_eof()
