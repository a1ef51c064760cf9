"""What the commands share: errors, logs, the spinner, and showing a server's text as text."""

import json
import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from mcpbridge.core.errors import MCPBridgeError, describe
from mcpbridge.core.redaction import redact
from mcpbridge.core.text import printable

if TYPE_CHECKING:
    from rich.console import Console

    from mcpbridge.tools.toolset import Toolset

TargetArgument = Annotated[
    str,
    typer.Argument(
        metavar="TARGET", help="tools.py, tools.py:name, package.module:name, a config file, a URL or a quoted command."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
TimeoutOption = Annotated[
    float, typer.Option(min=0.001, metavar="SECONDS", help="How long a URL or a command may take to start or answer.")
]
wants_traceback = threading.Event()
_SPINNER_DELAY = 0.4


class _SafeFormatter(logging.Formatter):
    """Covers libraries' records too. Their tracebacks are shown only on request."""

    def format(self, record: logging.LogRecord) -> str:
        if not wants_traceback.is_set():
            if record.exc_info and record.exc_info[1]:
                record.msg, record.args = f"{record.getMessage().strip()}: {describe(record.exc_info[1])}", ()
            record.exc_info = record.exc_text = None
        return printable(redact(super().format(record)))


def set_up_logging() -> None:
    if os.environ.get("MCPBRIDGE_DEBUG"):
        wants_traceback.set()
    handler = logging.StreamHandler()
    handler.setFormatter(_SafeFormatter("%(message)s"))
    logging.basicConfig(handlers=[handler])
    if wants_traceback.is_set():
        logging.getLogger("mcpbridge").setLevel(logging.DEBUG)


def fail(error: BaseException | str) -> NoReturn:
    message = error if isinstance(error, str) else describe(error)
    if not isinstance(error, str) and wants_traceback.is_set():
        import traceback

        print(printable(redact("".join(traceback.format_exception(error)))), file=sys.stderr)
    elif not isinstance(error, str | MCPBridgeError):
        message += " (--debug shows the traceback)"
    print(f"Error: {printable(redact(message))}", file=sys.stderr)
    sys.exit(1)


def console(*, stderr: bool = False) -> "Console":
    """One that reads no markup. Pass a server's text through `printable` as well."""
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    return Console(file=stream, markup=False, emoji=False, highlight=False, width=None if stream.isatty() else 160)


def print_json(value: Any) -> None:
    from mcpbridge.protocol.framing import cleaned

    print(json.dumps(cleaned(value), indent=2))


@contextmanager
def spinner(message: str) -> Iterator[None]:
    """Shown on a terminal, and only if the wait is long enough to notice."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    live = Live(Spinner("dots", Text(message)), console=console(stderr=True), transient=True, redirect_stdout=False)
    timer = threading.Timer(_SPINNER_DELAY, live.start)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        live.stop()


@contextmanager
def opened(target: str, timeout: float) -> Iterator["Toolset"]:
    """A target's tools, warmed up and then closed. Whatever they print goes to stderr, clear of our output."""
    with redirect_stdout(sys.stderr):
        from mcpbridge.config.targets import parse_target
        from mcpbridge.gateway.targets import load_toolset

        toolset = None
        try:
            with spinner("Starting..."):
                parsed = parse_target(target, commands=True)
                toolset = load_toolset(parsed, connection_timeout=timeout, invocation_timeout=timeout)
                toolset.warm_up()
            yield toolset
        finally:
            if toolset is not None:
                toolset.close()
