"""mcpbridge add, remove, enable and disable"""

from typing import Annotated

import typer

from mcpbridge.cli.options import ConfigArgument, DryRunOption, EnvOption, HeaderOption, ServerArgument, TokenEnvOption
from mcpbridge.cli.terminal import print_change, spinner


def add(
    config: ConfigArgument,
    name: Annotated[str, typer.Argument(metavar="NAME", help="What to call the server. Its tools become NAME__TOOL.")],
    server: Annotated[
        list[str], typer.Argument(metavar="(URL | -- COMMAND...)", help="Where it is, or how to start it.")
    ],
    env: EnvOption = None,
    header: HeaderOption = None,
    token_env: TokenEnvOption = None,
    no_check: Annotated[bool, typer.Option("--no-check", help="Do not try the server first.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace a server of the same name.")] = False,
    dry_run: DryRunOption = False,
) -> None:
    """Try a server, then add it to a config.

    The config is made if it is missing. Secrets go to an env file that only you can read.
    """
    with spinner("Trying it..."):
        from mcpbridge.config.targets import parse_credentials
        from mcpbridge.desktop.servers import add_server, entry_for

        entry = entry_for(server, env or (), parse_credentials(header or (), token_env))
        change = add_server(config, name, entry, check=not no_check, force=force, dry_run=dry_run)
    print_change(change, dry_run)


def remove(config: ConfigArgument, name: ServerArgument, dry_run: DryRunOption = False) -> None:
    """Take a server out of a config. Its env file stays."""
    from mcpbridge.desktop.servers import remove_server

    print_change(remove_server(config, name, dry_run=dry_run), dry_run)


def enable(config: ConfigArgument, name: ServerArgument, dry_run: DryRunOption = False) -> None:
    """Serve a config's disabled server again."""
    from mcpbridge.desktop.servers import switch_server

    print_change(switch_server(config, name, enabled=True, dry_run=dry_run), dry_run)


def disable(config: ConfigArgument, name: ServerArgument, dry_run: DryRunOption = False) -> None:
    """Stop serving a server, and keep its entry."""
    from mcpbridge.desktop.servers import switch_server

    print_change(switch_server(config, name, enabled=False, dry_run=dry_run), dry_run)
