"""The agents that the running test has made. There is a list only under the pytest plugin."""

from typing import Any

agents: list[Any] | None = None
