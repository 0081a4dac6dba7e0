"""Turns a function that gives a fault's parts into one that gives the fault."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import msgspec

from acpsim._base.errors import InputError, suggestion
from acpsim._fault import Fault, Legality

Maker = Callable[..., Fault]

_SPAWNS = inspect.Parameter(
    "spawns", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Sequence[int] | None
)


def fault(legality: Legality, summary: str, **fields: Any) -> Callable[[Callable[..., Any]], Maker]:
    """The function's name names the fault. Its parameters are checked, and `spawns` joins them."""

    def decorate(parts: Callable[..., dict[str, Any]]) -> Maker:
        name, own = parts.__name__.replace("_", "-"), inspect.signature(parts)
        signature = own.replace(
            parameters=[*own.parameters.values(), _SPAWNS], return_annotation=Fault
        )

        @wraps(parts)
        def make(*args: Any, **kwargs: Any) -> Fault:
            given = _checked(name, signature, args, kwargs)
            code = f"faults.{parts.__name__}({', '.join(f'{k}={v!r}' for k, v in given.items())})"
            spawns = given.pop("spawns", None)
            return Fault(
                name, legality, summary, spawns=spawns, code=code, **fields, **parts(**given)
            )

        make.__signature__ = signature  # type: ignore[attr-defined]
        make.__annotations__ = {n: p.annotation for n, p in signature.parameters.items()}
        make.__doc__ = parts.__doc__ or f"{summary[0].upper()}{summary[1:]}."
        return make

    return decorate


def _checked(name: str, signature: inspect.Signature, args: Any, kwargs: Any) -> dict[str, Any]:
    for key in kwargs:
        if key not in signature.parameters:
            raise InputError(
                f"{name} has no parameter {key!r}{suggestion(key, signature.parameters)}"
            )
    given = dict(signature.bind(*args, **kwargs).arguments)
    for key, value in given.items():
        if key != "spawns":
            try:
                msgspec.convert(value, signature.parameters[key].annotation)
            except msgspec.ValidationError as error:
                raise InputError(f"{name}: {key}={value!r}: {error}") from None
    return given
