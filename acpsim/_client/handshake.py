"""Agrees on a version of the protocol with the agent."""

from collections.abc import Callable, Collection

from acpsim._base.errors import INVALID_PARAMS, UNSUPPORTED_VERSION, AcpsimError, RpcError
from acpsim._client.connection import Connection
from acpsim._client.v1 import calls as v1
from acpsim._client.version import Request, Version
from acpsim._protocol.events import Handshake
from acpsim._protocol.versions import VERSIONS
from acpsim._rpc.messages import Json


def calls_for(number: int) -> Version:
    if number == 1:
        return v1
    from acpsim._client.v2 import calls as v2

    return v2


async def negotiate(
    connection: Connection, versions: Collection[int], request_for: Callable[[int], Request]
) -> tuple[int, int, Json]:
    """The version asked for in the handshake that holds, the one agreed on, and the result.

    An agent that answers with an older version has not understood what the client advertised, so
    it is asked again in that version. If it refuses a second handshake, the first one holds.
    """
    agreed: tuple[int, int, Json] | None = None
    failures: list[AcpsimError] = []
    for asked in sorted(set(versions), reverse=True):
        method, params = request_for(asked)
        try:
            answer, _ = await connection.ask(method, params)
        except RpcError as error:
            if error.code in (UNSUPPORTED_VERSION, INVALID_PARAMS) and asked == max(versions):
                _suggest(error, [number for number in VERSIONS if number > asked], versions)
            failures.append(error)
            continue
        assert isinstance(answer.meaning, Handshake)
        given = asked if answer.meaning.version is None else answer.meaning.version
        if given not in versions:
            spoken = " and ".join(map(str, sorted(set(versions))))
            refusal = AcpsimError(
                f"the agent speaks protocol version {given}, and fake_client only version {spoken}"
            )
            _suggest(refusal, [given] if given in VERSIONS else [], versions)
            raise refusal
        try:
            agreed = asked, given, connection.accept(method, answer.result)
        except AcpsimError as error:  # some agents of v1 repeat whatever number they are asked for
            failures.append(error)
            continue
        if given >= asked:
            break
    if agreed is None:
        for earlier in failures[:-1]:
            failures[-1].add_note(f"a newer version was tried first: {earlier}")
        raise failures[-1]
    return agreed


def _suggest(error: AcpsimError, more: list[int], versions: Collection[int]) -> None:
    if more:
        error.add_note(f"to speak version {more[-1]}, pass versions={sorted({*versions, *more})}")
