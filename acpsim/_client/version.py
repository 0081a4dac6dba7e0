"""What the fake client must know of a version of the protocol, beyond its dialect."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

from acpsim._base.tasks import Tasks
from acpsim._host.contract import Host
from acpsim._protocol.events import Opening
from acpsim._rpc.messages import Json

Request: TypeAlias = tuple[str, Json]
Handlers: TypeAlias = dict[str, Callable[[Json], Any]]
FolderOf: TypeAlias = Callable[[str], str | None]

INFO = {"name": "acpsim", "version": "1"}


class Version(Protocol):
    """The module `calls` in a version's folder."""

    OPTION_ID: str  # the key of a config option's id

    def capabilities(self, has_host: bool, elicits: bool, changes: Json) -> Json:
        """What the client advertises, with the user's `changes`."""

    def handshake(self, capabilities: Json) -> Request: ...

    def logins(self, handshake_result: Json) -> list[str]:
        """The ids of the ways to authenticate. A program for the user to run is none."""

    def login(self, method_id: str) -> Request: ...

    def open_session(self, how: Opening, params: Json) -> Request: ...

    def modes(self, opened: Json, session_id: str) -> dict[str, Request]:
        """The modes that are no config option, each with the request that sets it."""

    def set_option(self, session_id: str, name: str, value: str | bool) -> Request: ...

    def serve(self, host: Host, tasks: Tasks, folder_of: FolderOf) -> Handlers:
        """The methods that a host answers."""
