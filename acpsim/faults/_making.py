"""What faults are made with. `@fault` turns a function that gives the parts into a maker."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Annotated, Any, ParamSpec

import msgspec
from msgspec import Meta

from acpsim._base.errors import InputError, shorten, suggestion
from acpsim._fault import Fault, Legality, Owes, Stage, Wire
from acpsim._rpc.messages import Json
from acpsim.steps import Step, Steps, Turn, _flatten, update

P = ParamSpec("P")
Spawns = Sequence[int] | None
Parts = dict[str, Any]
# The upper limits refuse at once what would only exhaust the memory, or overflow.
Size = Annotated[int, Meta(ge=1, le=2**28)]
Count = Annotated[int, Meta(ge=1, le=10**7)]
Seconds = Annotated[float, Meta(ge=0)]
Int32 = Annotated[int, Meta(ge=-(2**31), lt=2**31)]

EDITION_OF: dict[Callable[..., Fault], int] = {}  # known without making a fault, which may be large
STDIO = ("stdio",)

COMMANDS = update(
    {
        "sessionUpdate": "available_commands_update",
        "availableCommands": [{"name": "help", "description": "Say what the agent can do"}],
    }
)


def before(*steps: Steps, method: str = "session/prompt") -> Parts:
    return {"hooks": {method: {"before": steps}}}


def after(*steps: Steps, method: str = "session/prompt") -> Parts:
    return {"hooks": {method: {"after": steps}}}


def before_each(steps_for: Callable[[Turn], Steps]) -> Parts:
    """As `before`, for steps that hold an id which no other turn may have."""
    return {"hooks": {"session/prompt": {"before": steps_for}}}


def regardless(*steps: Steps) -> Step:
    """Ask only as a trigger: the turn goes on even if the client denies with `cancelled`."""
    return Step("regardless", {"steps": _flatten(steps)})


def by_version(v1: Steps, v2: Steps) -> Step:
    return Step("by_version", {"steps": {1: _flatten(v1), 2: _flatten(v2)}})


def text_block(text: str | None) -> Json:
    return {"type": "text", "text": text}


def chunk(kind: str, text: str | None, **fields: Any) -> Step:
    return update({"sessionUpdate": kind, "content": text_block(text), **fields})


def tool_update(call_id: str, **fields: Any) -> Step:
    return update({"sessionUpdate": "tool_call_update", "toolCallId": call_id, **fields})


def wire(**settings: Any) -> Parts:
    return {"wire": Wire(**settings)}


def staged(stage: type[Stage], setting: Any = None) -> Parts:
    """For what no step and no setting of `Wire` can do."""
    return wire(_stages=((stage, setting),))


def owes(**duties: Any) -> Parts:
    return {"_owes": Owes(**duties)}


def fault(
    legality: Legality, summary: str, advice: str, **fields: Any
) -> Callable[[Callable[P, Parts]], Callable[P, Fault]]:
    """The function's name names the fault. Its parameters are checked, and `spawns` is applied."""

    def decorate(parts: Callable[P, Parts]) -> Callable[P, Fault]:
        name = parts.__name__.replace("_", "-")
        signature = inspect.signature(parts).replace(return_annotation=Fault)

        @wraps(parts)
        def make(*args: P.args, **kwargs: P.kwargs) -> Fault:
            given = _checked(name, signature, args, kwargs)
            code = f"faults.{parts.__name__}({', '.join(f'{k}={v!r}' for k, v in given.items())})"
            made = {**fields, **parts(*args, **kwargs), "spawns": given.get("spawns")}
            return Fault(name, legality, summary, code=code, advice=advice, **made)

        make.__signature__ = signature  # type: ignore[attr-defined]
        make.__doc__ = parts.__doc__ or f"{summary[0].upper()}{summary[1:]}."
        EDITION_OF[make] = fields.get("edition", 1)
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
                raise InputError(f"{name}: {key}={shorten(repr(value))}: {error}") from None
    return given
