"""`mask_errors`: a caller reads only the errors that were raised for them. The rest go to the log."""

import secrets
import sys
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
from mcpbridge.protocol.sdk import URL_ELICITATION_REQUIRED
from mcpbridge.tools.running import run_function
from mcpbridge.tools.toolset import Toolset

logger = get_logger("mcpbridge.server")


class MaskedError(ToolInvocationError):
    """It names only the id under which the real error is in the log."""


_FOR_THE_CALLER = (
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


def warn_of_unmasked(tools: Toolset) -> None:
    """Another library's server words its own errors, which cannot be told from those that are meant for the caller."""
    for server in tools.wrapped_servers():
        adapted = adapter_for(type(server)).as_server(server)
        if adapted is not None and not adapted.mask_errors:
            logger.warning("mask_errors does not cover the server %r. Give it mask_error_details=True.", adapted.name)


def masked(what: str, error: BaseException) -> MaskedError:
    """Log `error` with its traceback, and return what the caller gets in its place."""
    error_id = secrets.token_hex(6)
    # As text, since the command line shows a record's own traceback only with --debug.
    details = "".join(traceback.format_exception(error)).rstrip()
    logger.error("%s failed with the error id %s.\n%s", printable(shorten(what)), error_id, printable(details))
    return MaskedError(f"{what} failed with an internal error. The server's log has it under the id {error_id}.")


def is_for_the_caller(error: BaseException) -> bool:
    """Our own code makes a plain ToolInvocationError of any exception, so that one counts only from a user's code."""
    if isinstance(error, _FOR_THE_CALLER):
        return not _is_of_a_tools_own_call(error)
    if not isinstance(error, ToolInvocationError):
        return isinstance(adapter_for(type(error)).as_error(error), ToolInvocationError | ResourceNotFoundError)
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    if modules and modules[-1].partition(".")[0] != "mcpbridge":
        return True
    if error.__cause__ is None:
        return not modules  # never raised, so a middleware has made it
    return is_for_the_caller(root_cause(error.__cause__))


def _is_of_a_tools_own_call(error: BaseException) -> bool:
    """Whether a user's function got it from something that it called. It then quotes that call, not the caller's."""
    if not isinstance(error, ToolArgumentError | MCPToolNotFoundError | RemoteError):
        return False
    if isinstance(error, RemoteError) and error.code == URL_ELICITATION_REQUIRED:
        return False
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    codes = [frame.f_code for frame in frames]
    if run_function.__code__ not in codes:
        return False
    inside = frames[codes.index(run_function.__code__) :]
    packages = [frame.f_globals.get("__name__", "").partition(".")[0] for frame in inside]
    return packages[-1] == "mcpbridge" and not {*packages} <= {"mcpbridge", *sys.stdlib_module_names}
