"""Whether the agent takes a call at all. This is settled before any hook plays."""

from acpsim._agent.connection import Connection
from acpsim._agent.request import Method, Request
from acpsim._base.errors import INTERNAL_ERROR, METHOD_NOT_FOUND, RpcError, shorten
from acpsim._protocol.events import session_of
from acpsim._rpc.messages import Json


def admit(request: Request) -> Json:
    """Refuse a call that the agent would not take. Gives the params, less what is forgiven."""
    options, method, name = request.connection.options, request.method, request.call.method
    if method.offered_by and not is_offered(method, request.connection):
        hint = f"this agent does not offer it; see the option {method.offered_by[0]}"
        raise RpcError(METHOD_NOT_FOUND, f"Method not found: {name}: {hint}")
    if (method.role == "cancel") == request.call.is_request:
        raise RpcError(METHOD_NOT_FOUND, f"Method not found: {name} is a notification, with no id")
    params = request.params = request.version.dialect.accept_params(name, request.params)
    if options.require_auth:
        request.require_login()
    if method.admit:
        method.admit(request)
    return params


def is_offered(method: Method, connection: Connection) -> bool:
    options, later = connection.options, connection.offered_later
    return any(getattr(options, name) or name in later for name in method.offered_by)


def refuse_if_busy(connection: Connection) -> None:
    if (message := connection.options.reject_busy) is not None:
        connection.faults.note_use_of("reject_busy")
        raise RpcError(INTERNAL_ERROR, message)


def admit_supplied(request: Request, recorded: bool) -> Json:
    """Admit a call that the user or a recording answers. Gives what is valid of its params."""
    connection, name, params = request.connection, request.call.method, request.params
    behaviour = connection.behaviour
    if not recorded and name not in behaviour.methods and name not in behaviour.hooks:
        raise RpcError(METHOD_NOT_FOUND, f"Method not found: {shorten(name)}")
    request.require_login()
    if (named := session_of(params)) is not None and not request.known_session:
        request.known_session = connection.find_session(named, str(params.get("cwd", "/")))
    try:
        return request.version.dialect.accept_params(name, params)
    except RpcError:
        return {}
