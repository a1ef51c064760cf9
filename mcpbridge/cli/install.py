"""mcpbridge install and mcpbridge uninstall"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mcpbridge.cli.options import (
    BaseUrlOption,
    ClientArgument,
    ClientPathOption,
    DetachAfterOption,
    DryRunOption,
    EmbeddingsModelOption,
    EmbeddingsOption,
    EnvOption,
    HeaderOption,
    PinOption,
    SearchOption,
    TargetArgument,
    TokenEnvOption,
)
from mcpbridge.cli.terminal import fail, print_text, spinner, target_of
from mcpbridge.core.text import counted

if TYPE_CHECKING:
    from mcpbridge.desktop.install import Installation


def install(
    client: ClientArgument,
    target: TargetArgument,
    name: Annotated[str | None, typer.Option(help="The entry's name. By default, the target's.")] = None,
    config_path: ClientPathOption = None,
    env: EnvOption = None,
    watch: Annotated[bool, typer.Option("--watch", help="Apply a config file's edits as they are saved.")] = False,
    search: SearchOption = False,
    pin: PinOption = None,
    embeddings: EmbeddingsOption = False,
    embeddings_model: EmbeddingsModelOption = None,
    write_secrets: Annotated[
        bool, typer.Option("--write-secrets", help="Allow secrets to be written to the client's file in clear.")
    ] = False,
    no_check: Annotated[bool, typer.Option("--no-check", help="Do not try the target first.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace a different entry of the same name.")] = False,
    dry_run: DryRunOption = False,
    header: HeaderOption = None,
    token_env: TokenEnvOption = None,
    base_url: BaseUrlOption = None,
    detach_after: DetachAfterOption = None,
) -> None:
    """Add a target to a desktop client's servers."""
    switches = {"--watch": watch, "--search": search, "--embeddings": embeddings}
    flags = [flag for flag, is_given in switches.items() if is_given]
    if embeddings_model:
        folder = Path(embeddings_model).expanduser().absolute()  # the client starts it from elsewhere
        flags.append(f"--embeddings-model={folder if folder.is_dir() else embeddings_model}")
    for each in header or ():
        flags += ["--header", each]
    parsed = target_of(target, header, token_env, base_url)
    if token_env is not None:
        if parsed.kind == "openapi":
            fail("To install a description with a token, use --header, or a config whose entry has the token.")
        # To `serve`, --token-env would mean a token for its own callers.
        flags += ["--header", f"Authorization: Bearer ${{{token_env}}}"]
    if detach_after is not None:
        flags.append(f"--detach-after={detach_after:g}")
    if base_url is not None:
        flags += ["--base-url", base_url]
    with spinner("Trying it..."):
        from mcpbridge.desktop import install as installer

        done = installer.install(
            client,
            parsed,
            name=name,
            config_path=config_path,
            env=env or (),
            serve_flags=[*flags, *(f"--pin={glob}" for glob in pin or ())],
            write_secrets=write_secrets,
            check=not no_check,
            force=force,
            dry_run=dry_run,
        )
    _report(done, client, dry_run, f"{done.path} has that entry already, as {done.name!r}.")


def uninstall(
    client: ClientArgument,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The entry's name, or the target that was installed.")],
    config_path: ClientPathOption = None,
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
        tools = "" if done.tools is None else f" ({counted(done.tools, 'tool')})"
        where = {"added": "to", "replaced": "in", "removed": "from"}[done.action]
        lines = [f"{done.action.capitalize()} {done.name!r}{tools} {where} {done.path}"]
        if done.backup:
            lines.append(f"The old file is kept as {done.backup.name}.")
        if done.variables:
            lines.append(f"Set {', '.join(done.variables)} where {title} is started.")
        lines.append(f"Restart {title} to see the change.")
    print_text("\n".join([*lines, *(f"Warning: {each}" for each in done.warnings)]))
