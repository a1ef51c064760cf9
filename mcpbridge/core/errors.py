"""Every exception that mcpbridge raises."""

from collections.abc import Mapping

from mcpbridge.core.redaction import redact


class MCPBridgeError(Exception):
    """The base of our errors. Its text is written for a person and holds no secret."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class ConfigError(MCPBridgeError, ValueError):
    """A target, a config file or an option cannot be used."""


class SchemaGenerationError(MCPBridgeError, ValueError):
    """A Python type has no JSON Schema."""


class SerializationError(MCPBridgeError, ValueError):
    """An object cannot be saved, or saved data cannot be loaded."""


class MCPConnectionError(MCPBridgeError):
    """A server could not be started or reached. The text gives its exit code and stderr, or the HTTP status."""


class MCPToolNotFoundError(MCPBridgeError, LookupError):
    """No tool has the name that was asked for."""


class ResourceNotFoundError(MCPBridgeError, LookupError):
    """No resource has the URI that was asked for."""


class ToolInvocationError(MCPBridgeError):
    """A call failed.

    If a server answered with a JSON-RPC error, this also has that error's `code`, its `data` and, as `reason`, its
    message.
    """

    retry_after: str | None = None
    """The `Retry-After` header that came with a server's refusal: seconds, or a date."""


class ToolArgumentError(ToolInvocationError):
    """The arguments do not fit the tool, so it did not run."""


class ToolRefusedError(ToolInvocationError):
    """A rule, such as an approval or a rate limit, stopped the call or its result."""


class ToolTimeoutError(ToolInvocationError):
    """The call took too long, and was cancelled. It may have run. The text names the setting to raise."""


class ToolConnectionError(ToolInvocationError, MCPConnectionError):
    """The connection failed before the call was answered. The text says whether the call may have run."""


class MissingCapabilityError(ToolInvocationError):
    """The call needs an answer that its caller cannot give."""

    def __init__(self, message: str, capabilities: Mapping[str, object] | None = None) -> None:
        super().__init__(message)
        self.capabilities = dict(capabilities or {})


def root_cause(error: BaseException) -> BaseException:
    """The first real exception inside any exception groups."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def describe(error: BaseException) -> str:
    """What went wrong, in text that is never empty and holds no secret."""
    error = root_cause(error)
    if isinstance(error, MCPBridgeError) and str(error):
        return str(error)
    return redact(f"{type(error).__name__}: {error}" if str(error) else type(error).__name__)
