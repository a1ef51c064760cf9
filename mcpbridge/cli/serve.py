"""mcpbridge serve"""

import logging
import os
import threading
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mcpbridge.cli.options import TargetArgument, TimeoutOption
from mcpbridge.cli.terminal import fail, wants_traceback
from mcpbridge.server.descriptors import claim_stdio
from mcpbridge.server.limits import Limits

if TYPE_CHECKING:
    from mcpbridge.server.auth.providers import Auth


class Transport(StrEnum):
    stdio = "stdio"
    http = "http"
    sse = "sse"


def serve(
    target: TargetArgument,
    transport: Annotated[Transport, typer.Option(help="http and sse both serve /mcp and /sse.")] = Transport.stdio,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    name: Annotated[str, typer.Option(help="What the server calls itself.")] = "mcpbridge",
    watch: Annotated[bool, typer.Option("--watch", help="Apply a config file's edits as they are saved.")] = False,
    search: Annotated[bool, typer.Option("--search", help="Offer one tool to search and one to call.")] = False,
    pin: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="With --search, tools that stay listed.")
    ] = None,
    allow_host: Annotated[list[str] | None, typer.Option(help="A Host header to accept besides loopback.")] = None,
    allow_origin: Annotated[list[str] | None, typer.Option(help="A web origin to accept besides loopback.")] = None,
    token_env: Annotated[
        list[str] | None, typer.Option(metavar="VARIABLE", help="Admit callers who send the token that this holds.")
    ] = None,
    jwt_issuer: Annotated[str | None, typer.Option(metavar="URL", help="Admit callers with its JWTs.")] = None,
    jwt_audience: Annotated[str | None, typer.Option(help="What their aud must be: usually the public URL.")] = None,
    jwks_url: Annotated[
        str | None, typer.Option(metavar="URL", help="The issuer's keys, if it has no metadata.")
    ] = None,
    resource_url: Annotated[
        str | None, typer.Option(metavar="URL", help="The public URL, if the audience is not that.")
    ] = None,
    require_scope: Annotated[list[str] | None, typer.Option(help="A scope that every JWT must have.")] = None,
    allow_unauthenticated: Annotated[
        bool, typer.Option("--allow-unauthenticated", help="Listen beyond loopback without authorization.")
    ] = False,
    timeout: TimeoutOption = None,
    max_message_bytes: Annotated[
        int, typer.Option(help="The largest message to take from a caller or an upstream.")
    ] = Limits.max_message_bytes,
    max_depth: Annotated[int, typer.Option(help="How deeply a call's arguments may nest.")] = Limits.max_depth,
    max_calls: Annotated[int, typer.Option(help="Calls in flight, over all callers.")] = Limits.max_calls,
    max_sessions: Annotated[int, typer.Option(help="Open sessions and streams.")] = Limits.max_sessions,
    shutdown_seconds: Annotated[
        float, typer.Option(help="How long calls may go on after SIGTERM.")
    ] = Limits.shutdown_seconds,
) -> None:
    """Serve a target over MCP."""
    if transport is Transport.stdio:
        claim_stdio()  # before the user's file is imported, since that may print
    if not wants_traceback.is_set():
        logging.getLogger("mcpbridge").setLevel(logging.INFO)
    try:
        limits = Limits(max_message_bytes, max_depth, max_calls, max_sessions, shutdown_seconds)
    except ValueError as error:
        fail(str(error))
    if pin and not search:
        fail("--pin is for use with --search.")

    auth: list[Auth] = []
    wants_jwt = any(each is not None for each in (jwt_issuer, jwt_audience, jwks_url, resource_url, require_scope))
    if token_env or wants_jwt:
        if transport is Transport.stdio:
            fail("Tokens are checked only over HTTP. Add --transport http.")
        from mcpbridge.server.auth.providers import JWTAuth, TokenAuth

        auth += map(TokenAuth, token_env or ())
        if wants_jwt:
            auth.append(
                JWTAuth(
                    jwt_issuer or "",
                    jwt_audience or "",
                    jwks_url=jwks_url,
                    resource_url=resource_url,
                    required_scopes=require_scope or (),
                )
            )

    from mcpbridge.client.options import with_default_timeout
    from mcpbridge.config.targets import parse_target
    from mcpbridge.gateway.targets import load_toolset

    parsed = parse_target(target, commands=True)
    upstreams: dict[str, Any] = {"max_message_bytes": max_message_bytes}
    if timeout is not None:
        upstreams |= {"connection_timeout": timeout, "invocation_timeout": timeout}
    gateway = None
    if parsed.kind == "config":
        from mcpbridge.gateway.gateway import open_gateway

        gateway = open_gateway(parsed.path, watch=watch, **upstreams)
        if transport is not Transport.stdio:
            auth += gateway.auth or ()
    elif watch:
        fail("--watch is for a config file.")
    tools = gateway.tools if gateway else load_toolset(parsed, safe_names=True, **with_default_timeout(upstreams))
    if search:
        from mcpbridge.invoker.search.toolset import SearchableToolset

        tools = SearchableToolset(tools, pinned=pin or ())

    from mcpbridge.server.server import ToolServer

    middlewares = gateway.middlewares if gateway else ()
    ToolServer(tools, name=name, middlewares=middlewares, auth=auth or None, limits=limits).run(
        transport.value,
        host=host,
        port=port,
        allowed_hosts=allow_host or (),
        allowed_origins=allow_origin or (),
        allow_unauthenticated=allow_unauthenticated,
        on_listening=gateway.listening_at if gateway else str,
    )
    # The tools are closed. A thread that one of them left running must not keep the process alive.
    deadline = threading.Timer(2, os._exit, [0])
    deadline.daemon = True
    deadline.start()
