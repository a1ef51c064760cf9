"""The `mcpbridge` command. Each command imports what it needs when it runs, so that `--help` stays quick."""

import gc
import signal
import sys
from typing import Annotated

import typer

from mcpbridge.cli import call, doctor, install, listing, lock, login, serve
from mcpbridge.cli.terminal import fail, set_up_logging, wants_traceback
from mcpbridge.core.runtime.streams import use_utf8_streams
from mcpbridge.core.runtime.system import ending_signals
from mcpbridge.core.version import __version__

app = typer.Typer(
    help="Serve Python tools over MCP, call MCP servers, and put many servers behind one.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("serve")(serve.serve)
app.command("list")(listing.list_tools)
app.command("call")(call.call)
app.command("doctor")(doctor.doctor)
app.command("lock")(lock.lock)
app.command("install")(install.install)
app.command("uninstall")(install.uninstall)
app.command("login")(login.login)
app.command("logout")(login.logout)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"mcpbridge {__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show tracebacks and more of the log.")] = False,
) -> None:
    set_up_logging()
    for each in ending_signals():
        signal.signal(each, lambda number, _: sys.exit(128 + number))  # unwinding ends the servers that we started


def main() -> None:
    gc.set_threshold(10_000)  # the default of 700 has the collector walk every call in flight, over and over
    use_utf8_streams()
    arguments = sys.argv[1:]
    if "--debug" in arguments:  # it may stand anywhere
        wants_traceback.set()
        arguments.remove("--debug")
    try:
        app(arguments, prog_name="mcpbridge")
    except Exception as error:
        fail(error)
