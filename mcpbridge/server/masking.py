"""`mask_errors`: a caller reads only the errors that were raised for them. The rest go to the log."""

import secrets
import traceback

from mcpbridge.core.adapters import adapter_for
from mcpbridge.core.context import Context
from mcpbridge.core.errors import (
    MCPToolNotFoundError,
    MissingCapabilityError,
    ResourceNotFoundError,
    ToolArgumentError,
    ToolInvocationError,
    ToolRefusedError,
    ToolTimeoutError,
    root_cause,
)
from mcpbridge.core.redaction import get_logger
from mcpbridge.core.text import printable, shorten
from mcpbridge.invoker.invoker import ToolInvoker
from mcpbridge.invoker.messages import ToolCall, ToolMessage
from mcpbridge.protocol.errors import RemoteError

logger = get_logger("mcpbridge.server")


class MaskedError(ToolInvocationError):
    """It names only the id under which the real error is in the log."""


_ALWAYS_FOR_THE_CALLER = (
    MaskedError,
    MCPToolNotFoundError,
    MissingCapabilityError,
    RemoteError,
    ResourceNotFoundError,
    ToolArgumentError,
    ToolRefusedError,
    ToolTimeoutError,
)


class MaskingInvoker(ToolInvoker):
    """Nested calls are masked too, since a tool may hand their text on. Middleware sees the real error."""

    async def call(self, call: ToolCall, context: Context) -> ToolMessage:
        message = await super().call(call, context)
        if message.error is None or is_for_the_caller(message.error):
            return message
        return ToolMessage.failure(call, masked(f"Tool {call.name!r}", message.error))


def masked(what: str, error: BaseException) -> MaskedError:
    """Log `error` with its traceback, and return what the caller gets in its place."""
    error_id = secrets.token_hex(6)
    # As text, since the command line shows a record's own traceback only with --debug.
    details = "".join(traceback.format_exception(error)).rstrip()
    logger.error("%s failed with the error id %s.\n%s", printable(shorten(what)), error_id, printable(details))
    return MaskedError(f"{what} failed with an internal error. The server's log has it under the id {error_id}.")


def is_for_the_caller(error: BaseException) -> bool:
    """Our own code makes a plain ToolInvocationError of any exception, so that one counts only from a user's code."""
    if isinstance(error, _ALWAYS_FOR_THE_CALLER):
        return True
    if not isinstance(error, ToolInvocationError):
        return isinstance(adapter_for(type(error)).as_error(error), ToolInvocationError | ResourceNotFoundError)
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    if modules and modules[-1].partition(".")[0] != "mcpbridge":
        return True
    if error.__cause__ is None:
        return not modules  # never raised, so a middleware has made it
    return is_for_the_caller(root_cause(error.__cause__))
