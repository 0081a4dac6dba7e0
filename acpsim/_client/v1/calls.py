"""What a v1 client sends, and what it serves."""

from functools import partial

from acpsim._base.tasks import Tasks
from acpsim._client.v1 import files
from acpsim._client.v1.terminals import Terminals
from acpsim._client.version import INFO, FolderOf, Handlers, Request
from acpsim._host.contract import Host
from acpsim._protocol.events import Opening
from acpsim._rpc.messages import Json


def capabilities(has_host: bool) -> Json:
    return {
        "fs": {"readTextFile": has_host, "writeTextFile": has_host},
        "terminal": has_host,
        "plan": {},
        "subagents": {},
        "session": {"notices": {}, "compaction": {}, "configOptions": {"boolean": {}}},
    }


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
