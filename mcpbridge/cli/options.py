"""The arguments and options that several commands take, and how a shell completes them."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from mcpbridge.core.errors import ConfigError


def _client_names(incomplete: str) -> list[str]:
    from mcpbridge.desktop.clients import CLIENTS

    return [client.name for client in CLIENTS if client.name.startswith(incomplete)]


def _server_names(ctx: typer.Context, incomplete: str) -> list[str]:
    from mcpbridge.config.reader import read_config

    with suppress(ConfigError):
        names = read_config(ctx.params.get("config") or "").servers
        return [name for name in names if name.startswith(incomplete) and name.isprintable()]
    return []


TargetArgument = Annotated[
    str,
    typer.Argument(
        metavar="TARGET",
        help="tools.py[:name], package.module[:name], a config, an OpenAPI description, a URL or a quoted command.",
    ),
]
ConfigArgument = Annotated[str, typer.Argument(metavar="CONFIG", help="A config file, such as servers.yaml.")]
ServerArgument = Annotated[
    str, typer.Argument(metavar="NAME", help="The server's name in the config.", autocompletion=_server_names)
]
ClientArgument = Annotated[
    str,
    typer.Argument(
        metavar="CLIENT", help="claude-desktop, claude-code, cursor, vscode or codex.", autocompletion=_client_names
    ),
]
ClientPathOption = Annotated[
    Path | None, typer.Option(metavar="PATH", help="The client's file to edit. By default, the user's own.")
]
AsOption = Annotated[
    str | None,
    typer.Option("--as", metavar="NAME", help="For a config, the caller whose name and env file its servers get."),
]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Print the diff and write nothing.")]
EmbeddingsOption = Annotated[
    bool, typer.Option("--embeddings", help="With --search, rank by meaning too. Needs the extra of that name.")
]
EmbeddingsModelOption = Annotated[
    str | None, typer.Option(metavar="MODEL", help="As --embeddings, with a folder or a Hugging Face name.")
]
EnvOption = Annotated[
    list[str] | None, typer.Option(metavar="NAME[=VALUE]", help="Pass a variable on, or write one out.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
TimeoutOption = Annotated[
    float | None,
    typer.Option(
        min=0.001,
        metavar="SECONDS",
        help="How long a server may take to start or answer. By default 30 to start, and 600 of silence in a call.",
    ),
]
HeaderOption = Annotated[
    list[str] | None,
    typer.Option(metavar="'NAME: VALUE'", help="For a URL or an API, a header to send. It may hold ${NAME}."),
]
TokenEnvOption = Annotated[
    str | None, typer.Option(metavar="VARIABLE", help="For a URL or an API, the variable that holds its token.")
]
BaseUrlOption = Annotated[
    str | None, typer.Option(metavar="URL", help="For an OpenAPI description, where the API is, with its base path.")
]
