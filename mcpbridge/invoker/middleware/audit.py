"""A record of every call."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, datetime
from pathlib import Path
from time import perf_counter
from typing import Any

from mcpbridge.core.adapters import is_control_flow
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError, ToolRefusedError, ToolTimeoutError, describe
from mcpbridge.core.input_requests import InputRequired
from mcpbridge.core.redaction import MASK, get_logger, redact_json
from mcpbridge.core.secrets.credentials import names_a_credential
from mcpbridge.invoker.messages import CallNext, ToolCall, ToolMessage
from mcpbridge.invoker.middleware.base import ScopedMiddleware
from mcpbridge.tools.outputs import json_value

logger = get_logger(__name__)


@dataclass
class Audit(ScopedMiddleware):
    """Appends one JSON line per call to `path`, or to stderr. A call is not run if the file cannot be opened.

    Args:
        path: The file, which is opened for each call and so can be rotated.
        arguments: Whether the line holds the arguments too. Secrets, and arguments named like credentials, are masked.
        tools: Globs of the tools that it applies to. By default, all.

    Raises:
        ConfigError: An option has the wrong type.
    """

    path: str | os.PathLike[str] | None = None
    _: KW_ONLY
    arguments: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_flag("arguments", self.arguments)
        if self.path is not None:
            if not isinstance(self.path, str | os.PathLike) or not self.path:
                raise ConfigError(f"Audit: path must name a file, not {self.path!r}.")
            self.path = os.fspath(self.path)

    async def handle(self, call: ToolCall, call_next: CallNext) -> ToolMessage:
        caller = call.context.caller
        line: Json = {"time": datetime.now(UTC).isoformat(timespec="milliseconds"), "id": call.id}
        line |= {"caller": caller.name, "client": caller.client, "tool": call.name, "outcome": "cancelled"}
        if self.arguments:
            line["arguments"] = _without_credentials(json_value(dict(call.shown_arguments)))
        started = perf_counter()
        with self._opened() as write:
            try:
                message = await call_next(call)
                line["outcome"] = _outcome(message)
                if message.error is not None:
                    line["error"] = type(message.error).__name__  # its text may repeat the arguments
                return message
            except InputRequired:
                line["outcome"] = "input_required"
                raise
            except BaseException as error:
                if is_control_flow(error):
                    line["outcome"] = "interrupted"
                raise
            finally:
                line["seconds"] = round(perf_counter() - started, 6)
                try:
                    write(json.dumps({field: redact_json(value) for field, value in line.items()}) + "\n")
                except (OSError, ValueError) as error:  # the call has run, so its result must not be lost
                    logger.error("The audit line for %r was not written: %s", call.name, describe(error))

    @contextmanager
    def _opened(self) -> Iterator[Callable[[str], object]]:
        """Opened for each call, so that the file can be rotated; one write a line, so that lines never mix."""
        if self.path is None:
            yield sys.stderr.write
            return
        try:
            descriptor = os.open(Path(self.path).expanduser(), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        except OSError as error:
            logger.error("The audit file cannot be opened: %s", describe(error))
            raise ToolRefusedError(
                f"The call was not run: the audit file cannot be opened ({error.strerror})."
            ) from error
        try:
            yield lambda line: os.write(descriptor, line.encode())
        finally:
            os.close(descriptor)


def _outcome(message: ToolMessage) -> str:
    if isinstance(message.error, ToolRefusedError):
        return "refused"
    if isinstance(message.error, ToolTimeoutError):
        return "timeout"
    return "error" if message.is_error else "ok"


def _without_credentials(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: MASK if names_a_credential(key) else _without_credentials(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_credentials(item) for item in value]
    return value
