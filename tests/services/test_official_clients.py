"""Runs official_clients.py where nothing that those libraries do can leave the machine."""

from pathlib import Path

import pytest

from tests.net.namespace import needs_namespace, pytest_offline


@pytest.mark.slow
@needs_namespace
def test_the_official_clients(tmp_path):
    pytest_offline(Path(__file__).with_name("official_clients.py"), tmp_path)
