"""A value with its place in a document, for errors that name the file, the line and the key."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self, TypeAlias

from acpsim._base.errors import InputError, shorten, suggestion
from acpsim._base.names import camel_case, fold
from acpsim._files.tree import Bare, Keys, Tree, is_null, resolve

# Is given a key's node and the valid keys, for a key that is none of them.
OnUnknown: TypeAlias = Callable[[Any, list[str]], None]


class PlacedError(InputError):
    """An error that names its place in a file already."""


class Place:
    __slots__ = ("_tree", "file", "keys", "value")

    def __init__(self, value: Any, keys: Keys, file: str, tree: Tree) -> None:
        self.value = value
        self.keys = keys
        self.file = file
        self._tree = tree

    @property
    def is_null(self) -> bool:
        return is_null(self.value)

    @property
    def is_mapping(self) -> bool:
        return type(self.value) is dict

    @property
    def is_list(self) -> bool:
        return type(self.value) is list

    @property
    def path(self) -> str:
        """The keys that lead here, as in `script[2].do`."""
        parts = (
            f"[{key}]" if isinstance(key, int) else f".{shorten(key, 40)}" for key in self.keys
        )
        return "".join(parts).removeprefix(".")

    def payload(self) -> Any:
        """The value as plain JSON data, with its keys as they were typed."""
        try:
            return _plain(self.value)
        except ValueError:
            raise self.error("a number here is too large for JSON; put it in quotes") from None
        except TypeError:
            raise self.error("JSON cannot hold binary data") from None

    def items(self) -> list[Self]:
        """The items of a list. Nothing is an empty list, and any other value a list of one."""
        if not self.is_list:
            return [] if self.is_null else [self]
        return [self._child(index) for index in range(len(self.value))]

    def entries(self) -> dict[str, Self]:
        """The members of a mapping, by their keys as typed. Nothing is an empty mapping."""
        if not self.is_mapping and not self.is_null:
            raise self.expected("a mapping (key: value)")
        return {key: self._child(key) for key in self.value} if self.is_mapping else {}

    def get(self, name: str) -> Self | None:
        """The member `name`, in any spelling, if this is a mapping that has it."""
        keys = self.value if self.is_mapping else ()
        return next((self._child(key) for key in keys if fold(key) == fold(name)), None)

    def fields(self, names: Iterable[str], on_unknown: OnUnknown | None = None) -> dict[str, Self]:
        """The members of a mapping, by the one of `names` that each key spells.

        Any other key is an error, or goes to `on_unknown`. At the top of a file, `$schema` and
        keys that begin with `x-`, which give anchors a home, are left out.
        """
        known = {fold(name): name for name in names}
        found: dict[str, Self] = {}
        for key, node in self.entries().items():
            name = known.get(fold(key))
            if name is None:
                if self.keys or not key.startswith(("x-", "$schema")):
                    (on_unknown or refuse_key)(node, [camel_case(n) for n in known.values()])
            elif found.setdefault(name, node) is not node:
                raise node.error(f"this key is given twice, also as {found[name].keys[-1]!r}")
        return found

    def error(self, problem: str) -> InputError:
        line = self._tree.line_of(self.keys)
        place = f"{self.file}:{line}" if line else self.file
        return PlacedError(": ".join(filter(None, (place, shorten(self.path, 200), problem))))

    def expected(self, what: str, fix: str = "") -> InputError:
        if self.is_mapping or self.is_list:
            found = "a mapping" if self.is_mapping else "a list"
        elif self.value is None or (self.is_null and not self.value):
            found = "nothing"
        else:
            found = shorten(repr(self.value))
        return self.error(f"expected {what}, but found {found}{fix}")

    @contextmanager
    def blame(self) -> Iterator[None]:
        """Add this place to an InputError that has none."""
        try:
            yield
        except PlacedError:
            raise
        except InputError as error:
            raise self.error(str(error)) from None

    def _child(self, key: str | int) -> Self:
        return type(self)(self.value[key], (*self.keys, key), self.file, self._tree)


def refuse_key(node: Place, known: list[str]) -> None:
    key = str(node.keys[-1])
    raise node.error(f"unknown key {shorten(repr(key))}{suggestion(camel_case(key), known)}")


def _plain(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        return {key: _plain(member) for key, member in value.items()}
    if kind is list:
        return [_plain(item) for item in value]
    if kind is bytes:
        raise TypeError(kind)
    return resolve(value) if kind is Bare else value
