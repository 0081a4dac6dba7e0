"""An in-memory simulator of the Agent Client Protocol.

Names load on first use, so that pytest and `acpsim agent` start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from acpsim._agent.agent import FakeAgent as FakeAgent
    from acpsim._agent.agent import fake_agent as fake_agent

_HOMES = {
    "AcpsimError": "_errors",
    "AgentExited": "_errors",
    "InputError": "_errors",
    "Mismatch": "_errors",
    "RpcError": "_errors",
    "sequence": "_match",
    "Transcript": "_protocol.transcript",
    "Violation": "_protocol.judge",
    "AgentSpawnSpec": "_host.contract",
    "ExecCall": "_host.contract",
    "ExecOptions": "_host.contract",
    "ExecResult": "_host.contract",
    "FileStat": "_host.contract",
    "FileSystem": "_host.contract",
    "Host": "_host.contract",
    "HostInfo": "_host.contract",
    "HostProcess": "_host.contract",
    "MemoryHost": "_host.memory",
    "memory_host": "_host.memory",
    "local_host": "_host.local",
    "message_stream": "_host.messages",
    "install_agent": "_host.install",
    "virtual_time": "_virtual_time",
    "FakeAgent": "_agent.agent",
    "fake_agent": "_agent.agent",
    "ClientSession": "_client.session",
    "Reply": "_client.session",
    "FakeClient": "_client.client",
    "fake_client": "_client.client",
    "SweepReport": "_tools.sweep",
    "sweep_crashes": "_tools.sweep",
    "shrink_chaos": "_tools.shrink",
}

__all__ = sorted(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'acpsim' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"acpsim.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
