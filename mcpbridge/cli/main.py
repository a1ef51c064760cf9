"""The `mcpbridge` command. Each command imports what it needs when it runs, so that `--help` stays quick."""

import gc
import signal
import sys
from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import Annotated

import typer

from mcpbridge.cli import audit, call, doctor, install, listing, lock, login, moving, pack, serve, servers
from mcpbridge.cli.help import add_command
from mcpbridge.cli.terminal import fail, set_up_logging
from mcpbridge.core.runtime.streams import use_utf8_streams
from mcpbridge.core.runtime.system import ending_signals
from mcpbridge.core.version import __version__
from mcpbridge.server.monitoring.logs import wants_traceback

_COMMANDS: dict[str, Callable[..., None]] = {
    "serve": serve.serve,
    "list": listing.list_tools,
    "call": call.call,
    "read": call.read,
    "prompt": call.prompt,
    "doctor": doctor.doctor,
    "audit": audit.audit,
    "lock": lock.lock,
    "add": servers.add,
    "remove": servers.remove,
    "enable": servers.enable,
    "disable": servers.disable,
    "import": moving.import_,
    "eject": moving.eject,
    "install": install.install,
    "uninstall": install.uninstall,
    "pack": pack.pack,
    "login": login.login,
    "logout": login.logout,
}


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"mcpbridge {__version__}")
        raise typer.Exit


def _common(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
    debug: Annotated[
        bool, typer.Option("--debug", help="Show tracebacks and more of the log. MCPBRIDGE_DEBUG=1 does the same.")
    ] = False,
) -> None:
    set_up_logging()
    for each in ending_signals():
        signal.signal(each, lambda number, _: sys.exit(128 + number))  # unwinding ends the servers that we started


def _app_with(names: Iterable[str]) -> typer.Typer:
    made = typer.Typer(
        help="Serve Python tools over MCP, call MCP servers, and put many servers behind one.",
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    made.callback()(_common)
    for name in names:
        add_command(made, name, _COMMANDS[name])
    return made


app = _app_with(_COMMANDS)


def main() -> None:
    """Run the command line, and exit."""
    gc.set_threshold(10_000)  # the default of 700 has the collector walk every call in flight, over and over
    use_utf8_streams()
    arguments = sys.argv[1:]
    if "--debug" in takewhile("--".__ne__, arguments):  # it may stand anywhere but in another program's arguments
        wants_traceback.set()
        arguments.remove("--debug")
    # Typer reads the options of every command that it has, which would add a tenth to a server's start.
    needed = _app_with(arguments[:1]) if arguments and arguments[0] in _COMMANDS else app
    try:
        needed(arguments, prog_name="mcpbridge")
    except Exception as error:
        fail(error)
