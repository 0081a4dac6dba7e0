"""Other people's clients and servers, each in a namespace that has only loopback."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.net.namespace import needs_namespace, pytest_offline, run_offline
from tests.node import needs_node

pytestmark = [pytest.mark.slow, needs_namespace]

HERE = Path(__file__).parent


@needs_node
@pytest.mark.parametrize("tests", ["sdk_clients.py", "sdk_servers.py"])
def test_the_official_sdks(tests, tmp_path):
    pytest_offline(HERE / tests, tmp_path)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser(tmp_path):
    pytest_offline(HERE / "browser.py", tmp_path)


@needs_node
def test_the_example_for_nodes_test_runner(tmp_path):
    example = HERE.parents[2] / "examples/node/reconnect.test.mjs"
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = run_offline(
        ["node", "--test", "--test-reporter=tap", example], tmp_path, env={"PATH": path}
    )
    assert (done.returncode, "# pass 2" in done.stdout) == (0, True), done.stdout + done.stderr
