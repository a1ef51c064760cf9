"""mcpbridge serve"""

import threading
from dataclasses import fields, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mcpbridge.cli.options import (
    AsOption,
    BaseUrlOption,
    DetachAfterOption,
    EmbeddingsModelOption,
    EmbeddingsOption,
    HeaderOption,
    PinOption,
    SearchOption,
    TargetArgument,
    TimeoutOption,
)
from mcpbridge.cli.terminal import fail, require_config_for, target_of
from mcpbridge.core.runtime.streams import exit_now, never_wait_for_readers
from mcpbridge.server.descriptors import claim_stdio
from mcpbridge.server.limits import Limits
from mcpbridge.server.monitoring.logs import LogFormat, log_as_a_server

if TYPE_CHECKING:
    from mcpbridge.server.auth.providers import Auth


class Transport(StrEnum):
    stdio = "stdio"
    http = "http"
    sse = "sse"


def _limit(name: str, text: str) -> Any:
    return typer.Option(help=text, show_default=f"{getattr(Limits, name):.0f}")


def serve(
    target: TargetArgument,
    transport: Annotated[
        Transport, typer.Option(help="How callers connect. http and sse both serve /mcp, /sse, /health and /metrics.")
    ] = Transport.stdio,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on. 0 picks a free one.")] = 8000,
    name: Annotated[str | None, typer.Option(help="What the server calls itself.")] = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Apply edits to a config or to Python files as they are saved.")
    ] = False,
    search: SearchOption = False,
    pin: PinOption = None,
    embeddings: EmbeddingsOption = False,
    embeddings_model: EmbeddingsModelOption = None,
    allow_host: Annotated[list[str] | None, typer.Option(help="A Host header to accept besides loopback.")] = None,
    allow_origin: Annotated[list[str] | None, typer.Option(help="A web origin to accept besides loopback.")] = None,
    token_env: Annotated[
        list[str] | None,
        typer.Option(metavar="VARIABLE", help="Admit callers who send the bearer token that is in this variable."),
    ] = None,
    jwt_issuer: Annotated[
        str | None, typer.Option(metavar="URL", help="Admit callers who have a JWT from this issuer.")
    ] = None,
    jwt_audience: Annotated[
        str | None, typer.Option(help="What a JWT's aud must be. Usually this server's public URL.")
    ] = None,
    jwks_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Where the issuer's keys are. By default, its metadata says.")
    ] = None,
    resource_url: Annotated[
        str | None, typer.Option(metavar="URL", help="This server's public URL, if the audience is not that.")
    ] = None,
    require_scope: Annotated[list[str] | None, typer.Option(help="A scope that every JWT must have.")] = None,
    allow_unauthenticated: Annotated[
        bool, typer.Option("--allow-unauthenticated", help="Listen beyond loopback without authorization.")
    ] = False,
    require_auth: Annotated[
        bool, typer.Option("--require-auth", help="Refuse to start without authorization, even on loopback.")
    ] = False,
    timeout: TimeoutOption = None,
    detach_after: DetachAfterOption = None,
    max_message_bytes: Annotated[
        int | None, _limit("max_message_bytes", "The largest message to take from a caller or an upstream.")
    ] = None,
    max_depth: Annotated[
        int | None, _limit("max_depth", "How deeply a call's arguments may nest. At most 150.")
    ] = None,
    max_calls: Annotated[
        int | None,
        _limit("max_calls", "How many calls, reads, prompts and completions may be in flight, over all callers."),
    ] = None,
    max_sessions: Annotated[
        int | None, _limit("max_sessions", "How many sessions and SSE streams may be open.")
    ] = None,
    shutdown_seconds: Annotated[
        float | None, _limit("shutdown_seconds", "How long calls may go on after SIGTERM.")
    ] = None,
    session_idle_seconds: Annotated[
        float | None, _limit("session_idle_seconds", "How long an unused session over HTTP is kept.")
    ] = None,
    header: HeaderOption = None,
    base_url: BaseUrlOption = None,
    caller: AsOption = None,
    log_format: Annotated[
        LogFormat, typer.Option(help="With json, each log entry is one JSON object.")
    ] = LogFormat.text,
) -> None:
    """Serve a target over MCP."""
    if transport is Transport.stdio:
        claim_stdio()  # before the user's file is imported, since that may print
    never_wait_for_readers()
    log_as_a_server(log_format)
    values = (max_message_bytes, max_depth, max_calls, max_sessions, shutdown_seconds, session_idle_seconds)
    limits: dict[str, Any] = {
        field.name: value for field, value in zip(fields(Limits), values, strict=True) if value is not None
    }
    try:
        Limits(**limits)
    except ValueError as error:
        fail(str(error))
    if pin and not search:
        fail("--pin is for use with --search.")
    if (embeddings or embeddings_model) and not search:
        fail("--embeddings is for use with --search.")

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

    from mcpbridge.gateway.serving import server_for

    upstreams: dict[str, Any] = {"max_message_bytes": max_message_bytes or Limits.max_message_bytes}
    if timeout is not None:
        upstreams |= {"connection_timeout": timeout, "invocation_timeout": timeout}
    over_http = transport is not Transport.stdio
    parsed = target_of(target, header, None, base_url)
    require_config_for(caller, parsed)
    if caller is not None and over_http:
        fail("--as is for stdio. Over HTTP, each caller is who their token says.")
    server, on_listening = server_for(parsed, upstreams, watch=watch, over_http=over_http, auth=auth, caller=caller)
    if require_auth and not (over_http and server.has_auth):
        fix = "Add auth to the target, or pass --token-env." if over_http else "Add --transport http."
        fail(f"--require-auth was given, and no caller would be checked. {fix}")
    server.name, server.limits = name or server.name, server.limits.with_flags(limits)
    if detach_after is not None:
        server.tasks = replace(server.tasks, detach_after=detach_after)
    if search:
        from mcpbridge.gateway.search import behind_search

        server.invoker.tools = behind_search(server.invoker.tools, pin or (), embeddings_model or embeddings)
    server.run(
        transport.value,
        host=host,
        port=port,
        allowed_hosts=allow_host or (),
        allowed_origins=allow_origin or (),
        allow_unauthenticated=allow_unauthenticated,
        on_listening=on_listening,
    )
    # The tools are closed. A thread that one of them left running must not keep the process alive.
    deadline = threading.Timer(2, exit_now, [0])
    deadline.daemon = True
    deadline.start()
