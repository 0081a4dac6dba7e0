"""What a v2 client sends. It serves no files and no terminals."""

from typing import Any

from acpsim._base.tasks import Tasks
from acpsim._client.v1 import calls as v1
from acpsim._client.version import INFO, FolderOf, Handlers, Request
from acpsim._host.contract import Host
from acpsim._protocol.events import Opening
from acpsim._rpc.messages import Json

OPTION_ID = "configId"


def capabilities(has_host: bool, elicits: bool, changes: Json) -> Json:
    """`changes` may be written for v1, so that one set serves both versions."""
    offered, only_in_v1 = (
        v1.capabilities(False, elicits, changes),
        v1.capabilities(False, False, {}),
    )
    return _as_objects({key: value for key, value in offered.items() if key not in only_in_v1})


def handshake(capabilities: Json) -> Request:
    return "initialize", {"protocolVersion": 2, "info": INFO, "capabilities": capabilities}


def logins(handshake_result: Json) -> list[str]:
    offered = handshake_result.get("authMethods") or ()
    return [method["methodId"] for method in offered if method["type"] == "agent"]


def login(method_id: str) -> Request:
    return "auth/login", {"methodId": method_id}


def open_session(how: Opening, params: Json) -> Request:
    if isinstance(servers := params["mcpServers"], list | tuple):
        params = params | {"mcpServers": [_with_type(server) for server in servers]}
    if how == "load":
        return "session/resume", {"replayFrom": {"type": "start"}, **params}
    return f"session/{how}", params


def modes(opened: Json, session_id: str) -> dict[str, Request]:
    return {}


def set_option(session_id: str, name: str, value: str | bool) -> Request:
    method, params = v1.set_option(session_id, name, value)
    return method, {"type": "id", **params}


def serve(host: Host, tasks: Tasks, folder_of: FolderOf) -> Handlers:
    return {}


def _as_objects(offered: Json) -> Json:
    """Support is `{}` in v2, and the lack of it is left out."""
    return {
        key: value if key == "_meta" else _as_object(value)
        for key, value in offered.items()
        if value is not False
    }


def _as_object(value: Any) -> Any:
    return _as_objects(value) if isinstance(value, dict) else {} if value is True else value


def _with_type(server: Any) -> Any:
    return {"type": "stdio", **server} if isinstance(server, dict) else server
