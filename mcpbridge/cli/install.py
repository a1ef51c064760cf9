"""mcpbridge install and mcpbridge uninstall"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mcpbridge.cli.terminal import TargetArgument, spinner
from mcpbridge.core.text import printable

if TYPE_CHECKING:
    from mcpbridge.desktop.install import Installation

ClientArgument = Annotated[
    str, typer.Argument(metavar="CLIENT", help="claude-desktop, claude-code, cursor, vscode or codex.")
]
PathOption = Annotated[Path | None, typer.Option(help="The client's file to edit. By default, the user's own.")]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Print the diff and write nothing.")]


def install(
    client: ClientArgument,
    target: TargetArgument,
    name: Annotated[str | None, typer.Option(help="The entry's name. By default, the target's.")] = None,
    config_path: PathOption = None,
    env: Annotated[
        list[str] | None, typer.Option(metavar="NAME[=VALUE]", help="Pass a variable on, or write one out.")
    ] = None,
    search: Annotated[bool, typer.Option("--search", help="Offer one tool to search and one to call.")] = False,
    pin: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="With --search, tools that stay listed.")
    ] = None,
    write_secrets: Annotated[bool, typer.Option("--write-secrets", help="Allow secrets in the file.")] = False,
    no_check: Annotated[bool, typer.Option("--no-check", help="Do not try the target first.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace a different entry of the same name.")] = False,
    dry_run: DryRunOption = False,
) -> None:
    """Add a target to a desktop client's servers."""
    with spinner("Trying it..."):
        from mcpbridge.config.targets import parse_target
        from mcpbridge.desktop import install as installer

        done = installer.install(
            client,
            parse_target(target, commands=True),
            name=name,
            config_path=config_path,
            env=env or (),
            serve_flags=[*(["--search"] if search else []), *(f"--pin={glob}" for glob in pin or ())],
            write_secrets=write_secrets,
            check=not no_check,
            force=force,
            dry_run=dry_run,
        )
    _report(done, client, dry_run, f"{done.path} has that entry already, as {done.name!r}.")


def uninstall(
    client: ClientArgument,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The entry's name, or the target that was installed.")],
    config_path: PathOption = None,
    force: Annotated[bool, typer.Option("--force", help="Remove it even if it does not start mcpbridge.")] = False,
    dry_run: DryRunOption = False,
) -> None:
    """Remove an entry from a desktop client's servers."""
    from mcpbridge.desktop import install as installer

    done = installer.uninstall(client, name, config_path=config_path, force=force, dry_run=dry_run)
    _report(done, client, dry_run, f"{done.path} has no entry named {done.name!r}.")


def _report(done: "Installation", client: str, dry_run: bool, if_unchanged: str) -> None:
    from mcpbridge.desktop.clients import client_named

    title = client_named(client).title
    if done.action == "unchanged":
        lines = [f"Nothing changed: {if_unchanged}"]
    elif dry_run:
        lines = [done.diff]
    else:
        tools = "" if done.tools is None else f" ({done.tools} tool{'s' * (done.tools != 1)})"
        where = {"added": "to", "replaced": "in", "removed": "from"}[done.action]
        lines = [f"{done.action.capitalize()} {done.name!r}{tools} {where} {done.path}"]
        lines += [f"The old file is kept as {done.backup.name}."] if done.backup else []
        lines += [f"Set {', '.join(done.variables)} where {title} is started."] if done.variables else []
        lines += [f"Restart {title} to see the change."]
    print(printable("\n".join(lines)))
