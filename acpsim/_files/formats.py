"""How a stored file says what it is, and which version of that."""

from typing import Any, NamedTuple

from acpsim._base.errors import InputError


def check_version(found: object, newest: int) -> None:
    if type(found) is not int:
        raise InputError(f'"version" must be a whole number, such as {newest}')
    if found > newest:
        raise InputError(
            f"version {found} is newer than this acpsim reads ({newest}); upgrade acpsim"
        )
    if found < 1:
        raise InputError(f"there is no version {found}; the first is 1")


class Format(NamedTuple):
    name: str
    version: int

    @property
    def header(self) -> dict[str, Any]:
        return {"format": self.name, "version": self.version}

    def is_named_by(self, header: object, file: str) -> bool:
        """Whether the header is of this format. A version that cannot be read raises InputError."""
        if not isinstance(header, dict) or header.get("format") != self.name:
            return False
        try:
            check_version(header.get("version"), self.version)
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
        return True
