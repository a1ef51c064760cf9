"""mcpbridge import and eject"""

from typing import Annotated

import typer

from mcpbridge.cli.options import ClientArgument, ClientPathOption, ConfigArgument, DryRunOption
from mcpbridge.cli.terminal import print_change, spinner


def import_(
    client: ClientArgument,
    config: ConfigArgument,
    name: Annotated[str | None, typer.Option(help="The gateway entry's name. By default, the config's.")] = None,
    config_path: ClientPathOption = None,
    no_check: Annotated[bool, typer.Option("--no-check", help="Move the servers without trying them.")] = False,
    dry_run: DryRunOption = False,
) -> None:
    """Move a desktop client's servers into a config.

    One gateway entry takes their place. A server that would not work behind it stays where it is.
    """
    with spinner("Trying the servers..."):
        from mcpbridge.desktop.importing import import_servers

        change = import_servers(client, config, name=name, config_path=config_path, check=not no_check, dry_run=dry_run)
    print_change(change, dry_run)


def eject(
    client: ClientArgument,
    config: ConfigArgument,
    config_path: ClientPathOption = None,
    write_secrets: Annotated[
        bool,
        typer.Option(
            "--write-secrets",
            help="Allow secrets from this shell in the client's file, and any secret in a project's file.",
        ),
    ] = False,
    dry_run: DryRunOption = False,
) -> None:
    """Put a config's servers back in a desktop client.

    They take the gateway entry's place. The config stays as it is.
    """
    from mcpbridge.desktop.ejecting import eject_servers

    change = eject_servers(client, config, config_path=config_path, write_secrets=write_secrets, dry_run=dry_run)
    print_change(change, dry_run)
