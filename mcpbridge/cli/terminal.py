"""What the commands share: errors, logs, the spinner, and showing a server's text as text."""

import json
import logging
import os
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

from mcpbridge.core.errors import MCPBridgeError, describe
from mcpbridge.core.redaction import redact
from mcpbridge.core.text import printable
from mcpbridge.server.monitoring.logs import LogFormat, formatter, wants_traceback

if TYPE_CHECKING:
    from rich.console import Console

    from mcpbridge.config.targets import Target
    from mcpbridge.core.callers import Kind
    from mcpbridge.desktop.changes import Change
    from mcpbridge.tools.toolset import Toolset

_SPINNER_DELAY = 0.4


def set_up_logging() -> None:
    """Send the log to stderr, with secrets masked."""
    if os.environ.get("MCPBRIDGE_DEBUG"):
        wants_traceback.set()
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logging.basicConfig(handlers=[handler])
    if wants_traceback.is_set():
        logging.getLogger("mcpbridge").setLevel(logging.DEBUG)


def fail(error: BaseException | str) -> NoReturn:
    """Print an error and exit with 1."""
    message = error if isinstance(error, str) else describe(error)
    details = ""
    if not isinstance(error, str) and wants_traceback.is_set():
        import traceback

        details = "".join(traceback.format_exception(error)) + "\n"
    elif not isinstance(error, str | MCPBridgeError):
        message += " (--debug shows the traceback)"
    if formatter.log_format is LogFormat.json:
        print(formatter.line(logging.CRITICAL, details + message), file=sys.stderr)
    else:
        print(printable(redact(f"{details}Error: {message}")), file=sys.stderr)
    sys.exit(1)


def console(*, stderr: bool = False) -> "Console":
    """One that reads no markup. Pass a server's text through `printable` as well."""
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    knows_its_width = stream.isatty() or os.environ.get("COLUMNS", "").isdigit()
    return Console(file=stream, markup=False, emoji=False, highlight=False, width=None if knows_its_width else 160)


def print_text(text: str) -> None:
    """Print what a server or a file says, so that a terminal shows it and obeys none of it."""
    print(printable(text.replace("\r\n", "\n")))


def print_change(change: "Change", dry_run: bool) -> None:
    """Say what an edit did, or with `dry_run` show what it would do."""
    lines = [change.diff if dry_run and change.diff else redact(change.summary, guesses=False)]
    if change.backup is not None:
        lines.append(f"The old file is kept as {change.backup}")
    print_text("\n".join([*lines, *(redact(note, guesses=False) for note in change.notes)]))


def print_json(value: Any) -> None:
    """Print a value for scripts, in ASCII."""
    from mcpbridge.tools.outputs import json_text

    print(json.dumps(json.loads(json_text(value)), indent=2))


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


def target_of(text: str, headers: Sequence[str] | None, token_env: str | None, base_url: str | None = None) -> "Target":
    """A TARGET argument, with the `--header`, `--token-env` and `--base-url` options."""
    from mcpbridge.config.targets import parse_credentials, parse_target

    target, credentials = parse_target(text, commands=True), parse_credentials(headers or (), token_env)
    if credentials and target.kind not in ("url", "openapi"):
        fail("--header and --token-env are for a URL or a description. In a config, give its entry headers or a token.")
    if base_url is not None:
        if target.kind != "openapi":
            fail("--base-url is for an OpenAPI description. In a config, give the API a base_url.")
        credentials["base_url"] = base_url
    return replace(target, credentials=credentials)


def require_config_for(caller: str | None, target: "Target | None") -> None:
    if caller is not None and (target is None or target.kind != "config"):
        fail("--as is for a config file, whose auth names the callers.")


def tell_whose(reached_as: Mapping[str, str]) -> None:
    """Say whose credentials each server was listed with."""
    for server, caller in reached_as.items():
        print(printable(f"{server} is listed as {caller}. --as NAME chooses another caller."), file=sys.stderr)


@contextmanager
def opened(
    target: "Target",
    timeout: float | None,
    needed: "tuple[Kind, str] | None" = None,
    caller: str | None = None,
) -> Iterator["Toolset"]:
    """A target's tools, warmed up and then closed. Whatever they print goes to stderr, clear of our output.

    With `needed`, a config starts only the servers that could have that tool, resource or prompt.
    """
    with redirect_stdout(sys.stderr):
        from mcpbridge.gateway.targets import load_toolset

        options: dict[str, Any] = {}
        if timeout is not None:
            options = {"connection_timeout": timeout, "invocation_timeout": timeout}
        toolset: Toolset | None = None
        try:
            with spinner("Starting..."):
                if target.kind in ("url", "command", "openapi"):  # as a config's servers have it
                    from mcpbridge.client.options import with_default_timeout

                    options = with_default_timeout(options)
                require_config_for(caller, target)
                if target.kind == "config":
                    from mcpbridge.gateway.config_toolset import load_for_one_user

                    whole, reached_as = load_for_one_user(target.path, caller, only_lists=needed is None, **options)
                    toolset = whole if needed is None else whole.narrowed_to(*needed)
                    tell_whose({} if caller else reached_as)
                else:
                    toolset = load_toolset(target, **options)
                toolset.warm_up()
            yield toolset
        finally:
            if toolset is not None:
                toolset.close()
