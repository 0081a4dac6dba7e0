"""Runs a command with a scratch home, none of the user's keys, and no network but loopback."""

import os
import shutil
import subprocess
import sys

import pytest

UNSHARE = ["unshare", "--net"] + ["--map-root-user"] * (getattr(os, "geteuid", int)() != 0)
# What `ip link set lo up` does, without needing iproute2.
LOOPBACK_UP = """
import fcntl, os, socket, struct, sys
with socket.socket() as any_socket:
    fcntl.ioctl(any_socket, 0x8914, struct.pack("16sH22x", b"lo", 0x41))
os.execvp(sys.argv[1], sys.argv[1:])
"""

needs_namespace = pytest.mark.skipif(
    not shutil.which("unshare")
    or subprocess.run([*UNSHARE, "true"], capture_output=True).returncode != 0,
    reason="needs a network namespace",
)


def offline(argv):
    """The command, in a namespace of its own. The servers that it calls must run in there."""
    return [*UNSHARE, sys.executable, "-I", "-S", "-c", LOOPBACK_UP, *map(str, argv)]


def scratch_env(home, **more):
    return {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8", **more}


def run_offline(argv, home, *, env=None, timeout=240, **options):
    """`env` is added to the scratch environment. `options` are those of `subprocess.run`."""
    options |= {"env": scratch_env(home, **env or {}), "timeout": timeout}
    return subprocess.run(offline(argv), capture_output=True, text=True, **options)


def pytest_offline(tests, home):
    """Run a file of tests in one namespace. Name it without `test_`, so that nothing else does."""
    done = run_offline([sys.executable, "-m", "pytest", "-q", "-n0", tests], home)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout.splitlines()[-1], done.stdout
