"""mcpbridge login, and logout"""

import shlex
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from mcpbridge.cli.terminal import fail
from mcpbridge.core.text import printable, suggest

if TYPE_CHECKING:
    from mcpbridge.client.endpoints import HttpServerInfo

TargetArgument = Annotated[str, typer.Argument(metavar="TARGET", help="A server's URL, or a config file.")]
ServerArgument = Annotated[
    str | None, typer.Argument(metavar="[SERVER]", help="One server of the config file. By default, all with OAuth.")
]


def login(
    target: TargetArgument,
    server: ServerArgument = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the address to open.")] = False,
) -> None:
    """Sign in to a server with OAuth, and keep the tokens."""
    import asyncio

    from mcpbridge.client.oauth.login import log_in

    def show(url: str) -> None:
        print(f"To sign in, open this in a browser on this machine: {url}", file=sys.stderr, flush=True)

    endpoints = _endpoints(target, server)
    chosen = {name: each for name, each in endpoints.items() if each.auth or len(endpoints) == 1}
    if not chosen:
        fail(f"Name the server, as in: mcpbridge login {shlex.join([target, next(iter(endpoints))])}")
    for name, endpoint in chosen.items():
        asyncio.run(log_in(endpoint, show if no_browser else None))
        print(f"Signed in to {printable(name)}.")


def logout(target: TargetArgument, server: ServerArgument = None) -> None:
    """Revoke and delete the tokens that login kept."""
    import asyncio

    from mcpbridge.client.oauth.login import log_out

    reports = {
        "revoked": "Signed out of {}.",
        "deleted": "Signed out of {}. The tokens are deleted here, but their issuer did not revoke them.",
        "absent": "Not signed in to {}.",
    }
    for name, endpoint in _endpoints(target, server).items():
        print(reports[asyncio.run(log_out(endpoint))].format(printable(name)))


def _endpoints(target: str, server: str | None) -> "dict[str, HttpServerInfo]":
    """Those that a person can sign in to."""
    from mcpbridge.client.endpoints import StreamableHttpServerInfo
    from mcpbridge.client.oauth.login import takes_login
    from mcpbridge.config.targets import parse_target

    parsed = parse_target(target, commands=True)
    if parsed.kind == "url" and server is None:
        endpoint = StreamableHttpServerInfo(target)
        return {endpoint.label: endpoint}
    if parsed.kind != "config":
        fail("Give a server's URL, or a config file and perhaps the name of a server in it.")
    from mcpbridge.config.reader import read_config
    from mcpbridge.gateway.entries import build_endpoint, build_server

    config = read_config(parsed.path)
    listed = {name: build_endpoint(entry, config.base) for name, entry in config.servers.items() if not entry.disabled}
    for name, api in config.apis.items():
        if not api.disabled and (api.auth is not None or name == server):
            if api.base_url is None:
                fail(f"A login is kept for a URL, so {name} needs a base_url.")
            listed[name] = build_server(name, api, config.base, None).server_info
    if server is not None and server not in listed:
        fail(f"{target} has no server named {server!r}.{suggest(server, listed)}")
    usable = {name: each for name, each in listed.items() if server in (None, name) and takes_login(each)}
    if not usable:
        fail(f"{server or target} needs no login, which is for a server with a URL and no credentials of its own.")
    return usable
