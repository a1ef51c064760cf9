"""Whether a server is there."""

from mcpbridge.client.connection.connection import Connection
from mcpbridge.client.connection.exchange import Exchange
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import MCPBridgeError
from mcpbridge.protocol.errors import RemoteError

_ANSWER_SECONDS = 2


async def health_of(connection: Connection, *, may_sleep: bool) -> Json:
    """Asks the server, since an open connection proves little. One that `may_sleep` is not woken."""
    session = connection.live
    if session is None and may_sleep:
        return {"ok": True, "state": "idle"}
    if session is None:
        return {"ok": False, "state": "down", "error": connection.last_error or "It is not connected."}
    report: Json = {"ok": True, "state": "up", "transport": session.transport, "protocol": session.version}
    try:
        method = "server/discover" if session.modern else "ping"
        await Exchange(connection, method, {}, Context(), _ANSWER_SECONDS, timeout_setting=None).run()
    except RemoteError:
        pass  # any answer shows that it is there
    except MCPBridgeError as error:
        report |= {"ok": False, "state": "down", "error": str(error)}
    return report
