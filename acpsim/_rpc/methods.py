"""Users' own methods, bound to their parameters by jsonrpcserver.

jsonrpcserver does not call them: it would swallow their exceptions, and its async entry point
fails on trio. It checks and binds the parameters, and reads its own `Success` and `Error`.
"""

import inspect
import warnings
from collections.abc import Awaitable, Callable, Mapping
from functools import partial, wraps
from typing import Any

from acpsim._base.errors import INVALID_PARAMS, InputError, RpcError
from acpsim._base.names import snake_case

with warnings.catch_warnings():
    warnings.simplefilter("ignore", DeprecationWarning)  # raised at import on Python 3.11 and 3.12
    import jsonrpcserver

_RESULT_TYPES = (type(jsonrpcserver.Success()), type(jsonrpcserver.Error(0, "")))


def check_methods(methods: object) -> None:
    if not isinstance(methods, Mapping):
        raise InputError('methods must map names to functions, as in {"_vendor/ping": ping}')
    for name, function in methods.items():
        if not isinstance(name, str) or not callable(function):
            raise InputError(
                f"methods must map names to functions, but has {name!r}: {function!r}; "
                "for a fixed result, use a lambda that returns it"
            )


def call_method(function: Callable[..., Any], params: Any) -> Any:
    """Call a user's method. Gives its result or raises RpcError; other exceptions pass.

    For an async method the result is a `Later`.
    """

    @wraps(function)  # jsonrpcserver reads the signature through it
    def bind(*args: Any, **kwargs: Any) -> Any:
        return jsonrpcserver.Success(partial(function, *args, **kwargs))

    try:
        bound = _dispatch(bind, _offer(function, params))
    except RpcError as error:
        raise RpcError(INVALID_PARAMS, f"Invalid params: {error.data}") from None
    if inspect.iscoroutinefunction(function):
        return Later(bound)  # no coroutine exists until its task begins, so none goes unawaited
    try:
        value = bound()
    except jsonrpcserver.JsonRpcError as error:
        value = jsonrpcserver.Error(error.code, error.message, error.data)
    return Later(lambda: value) if inspect.isawaitable(value) else _plain(value)


class Later:
    """The rest of an async method. Call and await it in a task of its own."""

    def __init__(self, begin: Callable[[], Awaitable[Any]]) -> None:
        self._begin = begin

    async def __call__(self) -> Any:
        try:
            value = await self._begin()
        except jsonrpcserver.JsonRpcError as error:
            value = jsonrpcserver.Error(error.code, error.message, error.data)
        return _plain(value)


def _offer(function: Callable[..., Any], params: Any) -> Any:
    """Spell keys as the function does, and drop those that it has no use for, `_meta` too."""
    if not isinstance(params, dict):
        return params or []
    parameters = inspect.signature(function).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    offered = {}
    for key, value in params.items():
        if key not in parameters and snake_case(key) in parameters:
            offered[snake_case(key)] = value
        elif key in parameters or takes_any:
            offered[key] = value
    return offered


def _plain(value: Any) -> Any:
    return _dispatch(lambda: value, []) if isinstance(value, _RESULT_TYPES) else value


def _dispatch(method: Callable[..., Any], params: Any) -> Any:
    response: Any = jsonrpcserver.dispatch_to_serializable(
        {"method": "method", "params": params, "id": 0},
        {"method": method},
        deserializer=lambda request: request,
        validator=lambda request: request,
    )
    if error := response.get("error"):
        raise RpcError(error["code"], error["message"], error.get("data"))
    return response["result"]
