"""The Node peers that tests/interop/package.json pins."""

import shutil
from pathlib import Path

import pytest

INTEROP = Path(__file__).parent / "interop"
MODULES = INTEROP / "node_modules"
SCHEMA = MODULES / "@agentclientprotocol/sdk/schema/v1/schema.json"
EXAMPLE_AGENT = MODULES / "acp-sdk-1/dist/examples/agent.js"
ACPX = MODULES / ".bin/acpx"

needs_node = pytest.mark.skipif(
    not (shutil.which("node") and MODULES.is_dir()),
    reason="needs Node and `npm install --prefix tests/interop`",
)
