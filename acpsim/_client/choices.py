"""What the client's user would decide: permissions and elicitations."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias

from acpsim._base.errors import InputError, shorten, suggestion
from acpsim._rpc.messages import Json

Permissions: TypeAlias = Literal["allow", "reject", "cancel"] | Callable[[Json], Any]
Elicit: TypeAlias = (
    Literal["accept", "decline", "cancel"] | Mapping[str, Any] | Callable[[Json], Any]
)

PERMISSION_CANCELLED = {"outcome": {"outcome": "cancelled"}}
ELICITATION_CANCELLED = {"action": "cancel"}

_KINDS = {
    "allow": ("allow_once", "allow_always"),
    "reject": ("reject_once", "reject_always"),
    "cancel": (),
}
_ACTIONS = ("accept", "decline", "cancel")


def check_choices(permissions: object, elicit: object) -> None:
    if not callable(permissions) and permissions not in tuple(_KINDS):
        raise InputError(
            f"permissions={permissions!r} is no function{suggestion(permissions, _KINDS)}"
        )
    if not callable(elicit) and not isinstance(elicit, Mapping) and elicit not in (None, *_ACTIONS):
        raise InputError(f"elicit={elicit!r} is no function or dict{suggestion(elicit, _ACTIONS)}")


def permission_result(request: Json, choice: object) -> Json:
    """The answer for a word, a bool, an option or an option's id."""
    options = request["options"]
    if isinstance(choice, bool):
        choice = "allow" if choice else "reject"
    if isinstance(choice, str) and choice in _KINDS:
        # By kind, as ids mean nothing. With no such option on offer, nothing is selected.
        fitting = [o for kind in _KINDS[choice] for o in options if o["kind"] == kind]
    else:
        fitting = [o for o in options if choice in (o, o["optionId"])]
        if not fitting:
            known = dict.fromkeys([*_KINDS, *(o["optionId"] for o in options)])
            raise InputError(
                f"the permissions function returned {shorten(repr(choice))}, "
                f"which is not on offer{suggestion(choice, known)}"
            )
    if not fitting:
        return PERMISSION_CANCELLED
    return {"outcome": {"outcome": "selected", "optionId": fitting[0]["optionId"]}}


def elicitation_result(request: Json, choice: object) -> Json:
    """The answer for a word, a form's values, or a whole result."""
    if isinstance(choice, Mapping):
        if choice.get("action") in _ACTIONS and set(choice) <= {"action", "content", "_meta"}:
            return dict(choice)
        values, choice = choice, "accept"
    elif choice in _ACTIONS:
        values = {}
    else:
        raise InputError(
            f"the elicit function returned {shorten(repr(choice))}, "
            f"which is no dict of values{suggestion(choice, _ACTIONS)}"
        )
    if choice != "accept" or request["mode"] != "form":
        return {"action": choice}
    return {"action": "accept", "content": {**_prefilled(request["requestedSchema"]), **values}}


def _prefilled(form: Json) -> Json:
    """The form's defaults, and a plain value for each required field that has none."""
    required = form.get("required") or ()
    return {
        name: _plain_value(field) if field.get("default") is None else field["default"]
        for name, field in (form.get("properties") or {}).items()
        if name in required or field.get("default") is not None
    }


def _plain_value(field: Json) -> Any:
    kind = field.get("type")
    if kind == "boolean":
        return False
    if kind in ("integer", "number"):
        bounds = (field.get("minimum"), field.get("maximum"), 0)
        return next(bound for bound in bounds if bound is not None)
    if kind == "array":
        return _offered(field["items"])[: field.get("minItems") or 0]
    return next(iter(_offered(field)), "x" * min(field.get("minLength") or 0, 1000))


def _offered(field: Json) -> list[str]:
    titled = field.get("oneOf") or field.get("anyOf") or ()
    return field.get("enum") or [option["const"] for option in titled]
