"""What a v1 client sends, and what it serves."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from acpsim._base.tasks import Tasks
from acpsim._client.v1 import files
from acpsim._client.v1.terminals import Terminals
from acpsim._client.version import INFO, FolderOf, Handlers, Request
from acpsim._host.contract import Host
from acpsim._protocol.events import Opening, field
from acpsim._rpc.messages import Json

OPTION_ID = "id"


def capabilities(has_host: bool, elicits: bool, changes: Json) -> Json:
    defaults = {
        "fs": {"readTextFile": has_host, "writeTextFile": has_host},
        "terminal": has_host,
        "plan": {},
        "subagents": {},
        "session": {"notices": {}, "compaction": {}, "configOptions": {"boolean": {}}},
    }
    eliciting: Json = {"elicitation": {"form": {}, "url": {}}} if elicits else {}
    return _merged(defaults | eliciting, changes)


def handshake(capabilities: Json) -> Request:
    params = {"protocolVersion": 1, "clientCapabilities": capabilities, "clientInfo": INFO}
    return "initialize", params


def logins(handshake_result: Json) -> list[str]:
    offered = handshake_result.get("authMethods") or ()
    return [method["id"] for method in offered if method.get("type") != "terminal"]


def login(method_id: str) -> Request:
    return "authenticate", {"methodId": method_id}


def open_session(how: Opening, params: Json) -> Request:
    return f"session/{how}", params


def modes(opened: Json, session_id: str) -> dict[str, Request]:
    names = [mode["id"] for mode in field(list, opened, "modes", "availableModes")]
    return {name: ("session/set_mode", {"sessionId": session_id, "modeId": name}) for name in names}


def set_option(session_id: str, name: str, value: str | bool) -> Request:
    params: Json = {"sessionId": session_id, "configId": name, "value": value}
    return "session/set_config_option", params | (
        {"type": "boolean"} if type(value) is bool else {}
    )


def serve(host: Host, tasks: Tasks, folder_of: FolderOf) -> Handlers:
    terminals = Terminals(host, tasks, folder_of)
    return {
        "fs/read_text_file": partial(files.read_text_file, host),
        "fs/write_text_file": partial(files.write_text_file, host),
        "terminal/create": terminals.create,
        "terminal/output": terminals.output,
        "terminal/wait_for_exit": terminals.wait_for_exit,
        "terminal/kill": terminals.kill,
        "terminal/release": terminals.release,
    }


def _merged(base: Json, changes: Mapping[str, Any]) -> Json:
    result = dict(base)
    for key, value in changes.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, Mapping) and isinstance(result.get(key), dict):
            result[key] = _merged(result[key], value)
        else:
            result[key] = value
    return result
