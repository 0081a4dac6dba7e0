"""Answers what the agent asks of the client."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

import anyio

from acpsim._base.errors import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    REQUEST_CANCELLED,
    RpcError,
)
from acpsim._base.tasks import Tasks
from acpsim._client import choices, files
from acpsim._client.terminals import Terminals
from acpsim._host.contract import Host
from acpsim._protocol.v1.capabilities import client_lacks
from acpsim._protocol.v1.methods import METHODS, accept_params
from acpsim._rpc.messages import Json
from acpsim._rpc.peer import Call

_PERMISSION, _ELICITATION = "session/request_permission", "elicitation/create"
_ANSWERS_ON_CANCEL: dict[str, Json] = {
    _PERMISSION: choices.PERMISSION_CANCELLED,
    _ELICITATION: choices.ELICITATION_CANCELLED,
}


class Responder:
    """What can be answered at once is, in order; whatever must wait gets a task of its own."""

    def __init__(
        self,
        tasks: Tasks,
        capabilities: Json,
        host: Host | None,
        permissions: choices.Permissions,
        elicit: choices.Elicit | None,
        methods: Mapping[str, Callable[..., Any]],
        cwd_of: Callable[[str], str | None],
    ) -> None:
        self._tasks = tasks
        self._capabilities = capabilities
        self._methods = methods
        self._handlers: dict[str, Callable[[Json], Any]] = {
            _PERMISSION: partial(_decide, permissions, choices.permission_result)
        }
        if elicit is not None:
            self._handlers[_ELICITATION] = partial(_decide, elicit, choices.elicitation_result)
        if host is not None:
            terminals = Terminals(host, tasks, cwd_of)
            self._handlers |= {
                "fs/read_text_file": partial(files.read_text_file, host),
                "fs/write_text_file": partial(files.write_text_file, host),
                "terminal/create": terminals.create,
                "terminal/output": terminals.output,
                "terminal/wait_for_exit": terminals.wait_for_exit,
                "terminal/kill": terminals.kill,
                "terminal/release": terminals.release,
            }

    def take(self, call: Call) -> None:
        try:
            result = self._begin(call)
            if inspect.isawaitable(result):
                stop = self._tasks.start(partial(self._finish, call, result))
                call.on_cancel = partial(_cancel, call, stop)
            else:
                _answer(call, result)
        except BaseException as error:  # pytest.fail raises one
            self._fail(call, error)

    def _begin(self, call: Call) -> Any:
        if call.method in self._methods:
            from acpsim._rpc.methods import Later, call_method

            result = call_method(self._methods[call.method], call.params)
            return result() if isinstance(result, Later) else result
        if not call.is_request:
            return None
        if call.method not in self._handlers:
            raise RpcError(METHOD_NOT_FOUND, f"Method not found: {call.method}")
        params = accept_params(call.method, call.params)
        if lacking := client_lacks(self._capabilities, call.method, params):
            code = INVALID_PARAMS if call.method == _ELICITATION else METHOD_NOT_FOUND
            raise RpcError(code, f"The client does not advertise {lacking}")
        if call.method == _ELICITATION and params["mode"] not in ("form", "url"):
            raise RpcError(INVALID_PARAMS, f"Invalid params: unknown `mode` {params['mode']!r}")
        return self._handlers[call.method](params)

    async def _finish(self, call: Call, result: Awaitable[Any]) -> None:
        try:
            _answer(call, await result)
        except (anyio.get_cancelled_exc_class(), GeneratorExit):
            raise
        except BaseException as error:
            self._fail(call, error)

    def _fail(self, call: Call, error: BaseException) -> None:
        if isinstance(error, RpcError):
            call.fail(error)
        else:
            self._tasks.report(error)
            call.fail(RpcError(INTERNAL_ERROR, f"Internal error: {type(error).__name__}"))


def withdraw(call: Call) -> bool:
    """If `call` is a question for the user, answer that it was cancelled."""
    if call.method not in _ANSWERS_ON_CANCEL:
        return False
    _cancel(call, call.on_cancel)
    return True


def _cancel(call: Call, stop: Callable[[], None] | None) -> None:
    if call.method in _ANSWERS_ON_CANCEL:
        call.answer(_ANSWERS_ON_CANCEL[call.method])
    else:
        call.fail(RpcError(REQUEST_CANCELLED, "Request cancelled"))
    if stop:
        stop()


def _answer(call: Call, result: Any) -> None:
    call.answer({} if result is None and call.method in METHODS else result)


def _decide(decider: Any, to_result: Callable[[Json, object], Json], request: Json) -> Any:
    choice = decider(request) if callable(decider) else decider

    async def later() -> Json:
        return to_result(request, await choice)

    return later() if inspect.isawaitable(choice) else to_result(request, choice)
