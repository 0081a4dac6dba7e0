"""A dialect: one version's methods, and the way between its messages and typed events."""

import re
from functools import cache
from importlib import import_module
from typing import Any, ClassVar, Literal, TypeAlias, cast

import msgspec

from acpsim._base.errors import INVALID_PARAMS, InputError, RpcError
from acpsim._base.names import snake_case
from acpsim._protocol.events import Meaning, Update
from acpsim._rpc.messages import Json

Handler: TypeAlias = Literal["agent", "client", "both"]


class Method(msgspec.Struct, frozen=True):
    """`side` handles it, and the spec's `page` tells of it. Its shapes are named, not imported.

    One that `waits` is answered when some work is over, however long that takes.
    """

    side: Handler
    page: str
    params: str
    result: str | None = None
    waits: bool = False

    @property
    def notification(self) -> bool:
        return self.result is None


class Dialect:
    version: ClassVar[int]
    methods: ClassVar[dict[str, Method]]
    unstable: ClassVar[dict[str, Method]]
    renamed_pages: ClassVar[dict[str, str]] = {}  # of the spec, since v1
    ids_must_differ: ClassVar[bool] = False
    asking_updates: ClassVar[bool] = False  # the tool call that a permission is asked for

    def __init__(self) -> None:
        self.shape = cache(self._load_shape)

    def read_call(self, method: str, params: Any) -> Meaning | None:
        """What a request or a notification means, or None if nothing outside `v…/` needs it."""
        raise NotImplementedError

    def read_update(self, session: str | None, update: Json) -> Update:
        raise NotImplementedError

    def read_result(self, asked: Meaning, result: Any) -> Meaning | None:
        raise NotImplementedError

    def write(self, event: Meaning) -> tuple[str, Json]:
        """The method and the params that say this."""
        raise NotImplementedError

    def agent_lacks(self, offered: Any, method: str, params: Any) -> str | None:
        """The capability that a client's call needs, and the agent has not `offered`."""
        raise NotImplementedError

    def client_lacks(self, offered: Any, method: str, params: Any) -> str | None:
        """The capability that an agent's call needs, and the client has not `offered`."""
        raise NotImplementedError

    def is_unstable(self, name: str) -> bool:
        """Whether the unstable schema has this method, kind of update or path of a field."""
        raise NotImplementedError

    def update_kinds(self) -> frozenset[str]:
        kinds: frozenset[str] = self.shape("updates.UPDATE_KINDS")
        return kinds

    def check_spelling(self, method: str) -> None:
        """Refuse a typo. Other unknown names may be an extension's, or a newer ACP's."""
        if method in self.methods or method in self.unstable or method.startswith("_"):
            return
        from difflib import get_close_matches

        words = set(re.split("[/_]", snake_case(method)))
        near = get_close_matches(method, self.methods, n=1, cutoff=0.8)
        near += [name for name in self.methods if words <= set(re.split("[/_]", name))]
        if near:
            raise InputError(f"unknown method {method!r}; did you mean {near[0]!r}?")

    def accept_params(self, method: str, params: Any) -> Json:
        """The params as a forgiving receiver takes them, or RpcError -32602 that names the field.

        They are the same object if all is well, and otherwise a copy without what is forgiven.
        None counts as {}. The params of a method outside the protocol are not checked.
        """
        if method not in self.methods:
            return self._accept(None, params, "params")
        name = self.methods[method].params
        valid: Json = params
        try:
            # With no `dec_hook` this takes half the time, and only params with a choice need one.
            msgspec.convert(params, self.shape(name))
        except (msgspec.ValidationError, UnicodeEncodeError):
            return self._accept(name, params, "params")
        return valid

    def accept_result(self, method: str, result: Any) -> Json:
        """As `accept_params`, for the result of a request."""
        known = self.methods.get(method)
        return self._accept(known and known.result, result, "result")

    def _accept(self, name: Any, value: Any, part: str) -> Json:
        accepted: Json = {} if value is None else value
        if name is None or fits(accepted, self.shape(name)):
            return accepted
        from acpsim._protocol.validation import examine

        fixed, problems = examine(accepted, self.shape(name), part)
        for problem in problems:
            if problem.weight == "refused":
                raise RpcError(INVALID_PARAMS, f"Invalid {part}: {problem}")
        return cast(Json, fixed)

    def _load_shape(self, name: str) -> Any:
        """`topic.Shape` among this version's types, or a bare name that all versions share."""
        topic, _, shape = name.rpartition(".")
        module = f"v{self.version}.types.{topic}" if topic else "shapes"
        return getattr(import_module(f"acpsim._protocol.{module}"), shape)


def fits(value: Any, shape: Any) -> bool:
    """The quick check. False does not mean wrong: `validation.examine` has the last word."""
    try:
        msgspec.convert(value, shape, dec_hook=_choose)
    except (msgspec.ValidationError, UnicodeEncodeError):  # the latter for a lone surrogate
        return False
    return True


def _choose(choice: Any, value: Any) -> Any:
    msgspec.convert(value, choice.options(value)[0], dec_hook=_choose)
    return choice()
