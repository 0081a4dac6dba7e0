"""One plug in a chain: its checked inputs, and its state on the way to and from the store."""

from dataclasses import dataclass
from typing import Any

import msgspec
import msgspec.inspect

from acpsim._base.errors import RpcError, suggestion
from acpsim._base.names import snake_case
from acpsim._base.runtime import Changes
from acpsim._base.tasks import settled
from acpsim._rpc.codec import decode, encode
from acpsim.plugs._stores import PlugStateStore, StoredPlugState
from acpsim.plugs._types import PlugError

HANDLERS = ("on_load", "on_session", "on_message", "on_teardown")

_NO_STATE = b"null"
_UNFIT = (msgspec.ValidationError, ValueError, TypeError, RecursionError, RpcError)


@dataclass(frozen=True)
class Use:
    """What `use` returns."""

    plug: Any
    id: str | None
    inputs: Any

    @property
    def name(self) -> str:
        return self.id or type(self.plug).__name__


def use(plug: object, *, id: str | None = None, inputs: Any = None) -> Use:
    """A plug with its settings, for `plug_chain`. The id keys its state and its outputs.

    An object with none of a plug's members, or with a misspelt handler, is refused here.
    """
    from difflib import get_close_matches

    if isinstance(plug, type):
        raise PlugError(plug.__name__, "shape", f"this is the class; write {plug.__name__}()")
    if id is not None and not (isinstance(id, str) and id):
        raise PlugError(type(plug).__name__, "id", f"an id is a text that is not empty, not {id!r}")
    used = Use(plug, id, inputs)
    missing = [name for name in HANDLERS if getattr(plug, name, None) is None]
    for member in dir(plug):
        spelt = snake_case(member)
        near = spelt.startswith("on") and get_close_matches(spelt, missing, n=1, cutoff=0.9)
        if near and member not in HANDLERS:
            raise PlugError(used.name, "shape", f"nothing calls {member}; rename it {near[0]}")
    if len(missing) == len(HANDLERS) and not (hasattr(plug, "inputs") or hasattr(plug, "state")):
        raise PlugError(used.name, "shape", f"it has none of {', '.join(HANDLERS)}")
    return used


class ChainedPlug:
    """What all of a plug's contexts share."""

    def __init__(self, used: Use, index: int, store: PlugStateStore) -> None:
        self.plug, self.id, self.name, self.index = used.plug, used.id, used.name, index
        self.state_type: Any = getattr(self.plug, "state", None)
        self.inputs = used.inputs
        self.state: Any = None
        self.outputs: dict[str, str] = {}
        self._version: int = getattr(self.plug, "state_version", 1)
        self._store = store
        self._saved: bytes | None = _NO_STATE
        self._saving = False
        self._changes = Changes()

    def breach(self, rule: str, detail: str) -> PlugError:
        return PlugError(self.name, rule, detail)

    async def prepare(self) -> None:
        """Check the inputs, and load and migrate the state. Nothing is written."""
        self.inputs = self._checked_inputs()
        if self.state_type is None:
            return
        if self.id is None:
            raise self.breach("id", "a plug with state needs an id to keep it under; pass id=")
        if type(self._version) is not int:
            raise self.breach("shape", f"state_version is an integer, not {self._version!r}")
        record = await self._store.load(self.id)
        if record is None:
            self.state = self._first_state()
            self._saved = encode(self.state)
        elif record.version == self._version:
            self.state = self._converted(record.state, "the stored state")
            self._saved = encode(self.state)
        else:
            self.state = self._converted(await self._migrated(record), "what migrate returned")
            self._saved = None

    async def save(self) -> None:
        """Store the state if it has changed. None deletes it."""
        if self.state_type is None or self.id is None:
            return
        await self._changes.until(lambda: not self._saving)  # an older save must not land last
        try:
            encoded = encode(self.state)
        except _UNFIT as error:
            raise self.breach("state", f"ctx.state is no JSON data: {error}") from None
        if encoded == self._saved:
            return
        self._saving = True
        try:
            if encoded == _NO_STATE:
                await self._store.delete(self.id)
            else:
                self._converted(self.state, "ctx.state")
                await self._store.save(StoredPlugState(self.id, self._version, decode(encoded)))
            self._saved = encoded
        finally:
            self._saving = False
            self._changes.announce()

    def _checked_inputs(self) -> Any:
        kind, given = getattr(self.plug, "inputs", None), self.inputs
        if kind is None:
            if given:
                raise self.breach("inputs", "it takes no inputs; give it an `inputs` type")
            return None
        try:
            shape = msgspec.inspect.type_info(kind)
            if isinstance(given, dict) and hasattr(shape, "fields"):
                known = [field.encode_name for field in shape.fields]
                for name in given:
                    if name not in known:
                        raise ValueError(f"there is no input {name!r}{suggestion(name, known)}")
            return msgspec.convert({} if given is None else given, kind, from_attributes=True)
        except _UNFIT as error:
            raise self.breach("inputs", f"the inputs do not fit {_name(kind)}: {error}") from None

    def _first_state(self) -> Any:
        try:
            return msgspec.convert({}, self.state_type)
        except msgspec.ValidationError:
            return None
        except TypeError as error:
            raise self.breach("shape", f"`state` must be a type for msgspec: {error}") from None

    async def _migrated(self, record: StoredPlugState) -> Any:
        versions = f"the stored state has version {record.version}, and the plug {self._version}"
        if record.version > self._version:
            raise self.breach("newer-state", f"{versions}; upgrade the plug. The state is kept")
        if getattr(self.plug, "migrate", None) is None:
            raise self.breach("migrate", f"{versions}; give it migrate(old, version)")
        try:
            return await settled(self.plug.migrate(record.state, record.version))
        except Exception as error:
            raise self.breach("migrate", f"{versions}, but migrate raised {error!r}") from error

    def _converted(self, state: Any, subject: str) -> Any:
        """By way of JSON, as a restart would see it: msgspec does not check an instance."""
        try:
            return msgspec.convert(decode(encode(state)), self.state_type, str_keys=True)
        except _UNFIT as error:
            detail = f"{subject} does not fit {_name(self.state_type)}: {error}"
            raise self.breach("state", detail) from None


def _name(kind: object) -> str:
    return kind.__name__ if isinstance(kind, type) else repr(kind)
