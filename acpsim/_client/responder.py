"""Answers what the agent asks of the client."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from acpsim._base.errors import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    REQUEST_CANCELLED,
    RpcError,
)
from acpsim._base.tasks import Tasks, is_interruption
from acpsim._client import choices
from acpsim._client.version import Handlers
from acpsim._protocol.dialect import Dialect
from acpsim._protocol.events import AskPermission, Meaning, Question
from acpsim._rpc.messages import Json
from acpsim._rpc.peer import Call


@dataclass
class Responder:
    """What can be answered at once is, in order; whatever must wait gets a task of its own."""

    tasks: Tasks
    dialect: Dialect
    capabilities: Json
    permissions: choices.Permissions
    elicit: choices.Elicit | None
    methods: Mapping[str, Callable[..., Any]]
    of_host: Handlers

    def take(self, call: Call, meaning: Meaning | None) -> None:
        try:
            result = self._begin(call, meaning)
            if inspect.isawaitable(result):
                stop = self.tasks.start(partial(self._finish, call, result))
                call.on_cancel = partial(_cancel, call, meaning, stop)
            else:
                self._answer(call, result)
        except BaseException as error:  # pytest.fail raises one
            self._fail(call, error)

    def _begin(self, call: Call, meaning: Meaning | None) -> Any:
        if call.method in self.methods:
            from acpsim._rpc.methods import Later, call_method

            result = call_method(self.methods[call.method], call.params)
            return result() if isinstance(result, Later) else result
        if not call.is_request:
            return None
        handler, elicits = self.of_host.get(call.method), type(meaning) is Question
        if isinstance(meaning, AskPermission):
            handler = partial(_decide, self.permissions, choices.permission_result)
        elif elicits and self.elicit is not None:
            handler = partial(_decide, self.elicit, choices.elicitation_result)
        if handler is None:
            raise RpcError(METHOD_NOT_FOUND, f"Method not found: {call.method}")
        params = self.dialect.accept_params(call.method, call.params)
        if lacking := self.dialect.client_lacks(self.capabilities, call.method, params):
            code = INVALID_PARAMS if elicits else METHOD_NOT_FOUND
            raise RpcError(code, f"The client does not advertise {lacking}")
        if elicits and params["mode"] not in ("form", "url"):
            raise RpcError(INVALID_PARAMS, f"Invalid params: unknown `mode` {params['mode']!r}")
        return handler(params)

    async def _finish(self, call: Call, result: Awaitable[Any]) -> None:
        try:
            self._answer(call, await result)
        except BaseException as error:
            if is_interruption(error):
                raise
            self._fail(call, error)

    def _answer(self, call: Call, result: Any) -> None:
        call.answer({} if result is None and call.method in self.dialect.methods else result)

    def _fail(self, call: Call, error: BaseException) -> None:
        if isinstance(error, RpcError):
            call.fail(error)
        else:
            self.tasks.report(error)
            call.fail(RpcError(INTERNAL_ERROR, f"Internal error: {type(error).__name__}"))


def withdraw(call: Call, meaning: Meaning | None) -> None:
    """If `call` is a question for the user, answer that it was cancelled."""
    if isinstance(meaning, Question):
        _cancel(call, meaning, call.on_cancel)


def _cancel(call: Call, meaning: Meaning | None, stop: Callable[[], None] | None) -> None:
    if isinstance(meaning, AskPermission):
        call.answer(choices.PERMISSION_CANCELLED)
    elif isinstance(meaning, Question):
        call.answer(choices.ELICITATION_CANCELLED)
    else:
        call.fail(RpcError(REQUEST_CANCELLED, "Request cancelled"))
    if stop:
        stop()


def _decide(decider: Any, to_result: Callable[[Json, object], Json], request: Json) -> Any:
    choice = decider(request) if callable(decider) else decider

    async def later() -> Json:
        return to_result(request, await choice)

    return later() if inspect.isawaitable(choice) else to_result(request, choice)
