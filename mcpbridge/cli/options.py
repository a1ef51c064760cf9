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
        help="A Python file or module (tools.py, package.module, either with :name for one object), a config "
        "file, an OpenAPI description, a server's URL, or a command in quotes.",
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
    Path | None,
    typer.Option(
        metavar="PATH", help="The client's file to edit, such as a project's .mcp.json. By default, the user's own."
    ),
]
AsOption = Annotated[
    str | None,
    typer.Option(
        "--as", metavar="NAME", help="For a config, act as this caller: its servers get their name and env file."
    ),
]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Print the diff, with secrets masked, and write nothing.")
]
DetachAfterOption = Annotated[
    float | None,
    typer.Option(
        metavar="SECONDS",
        help="Answer a call that takes longer with an id for the tool wait_for_task, and let it run on. This "
        "replaces the server's or the config's own detach_after.",
    ),
]
SearchOption = Annotated[
    bool, typer.Option("--search", help="List only two tools: one to search the others, and one to call them.")
]
PinOption = Annotated[list[str] | None, typer.Option(metavar="GLOB", help="With --search, tools that stay listed.")]
EmbeddingsOption = Annotated[
    bool, typer.Option("--embeddings", help="With --search, rank by meaning too. Needs the extra of that name.")
]
EmbeddingsModelOption = Annotated[
    str | None,
    typer.Option(
        metavar="MODEL", help="Like --embeddings, with the model in this folder or of this Hugging Face name."
    ),
]
EnvOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME[=VALUE]", help="Pass the variable NAME on to the server, or set it to VALUE."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
TimeoutOption = Annotated[
    float | None,
    typer.Option(
        min=0.001,
        metavar="SECONDS",
        help="How long a server may take to start or to answer, unless its config entry sets that. By default it"
        " has 30 seconds to start, and a call ends after 600 seconds without progress. A Python file's own tools"
        " are held to it only by `call FILE`; elsewhere they need the timeout middleware.",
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
