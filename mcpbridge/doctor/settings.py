"""Checking the parts of a config that are no server: its audit files, its `auth`, its Redis and its top-level keys."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mcpbridge.config.models import Config, ServerEntry
from mcpbridge.core.callers import KINDS
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.names import matches
from mcpbridge.core.schema.sections import shown_key
from mcpbridge.core.secrets.settings import literal_names
from mcpbridge.core.text import suggest
from mcpbridge.doctor.reports import Report
from mcpbridge.gateway.auth import auth_providers, by_kind
from mcpbridge.gateway.source_kinds import SOURCE_KINDS
from mcpbridge.invoker.messages import Middleware
from mcpbridge.invoker.middleware.audit import Audit
from mcpbridge.tasks.options import TaskOptions

if TYPE_CHECKING:
    from mcpbridge.server.auth.rights import Allowed

_READ_ELSEWHERE = ("$schema", "inputs", "mcp", "allowMCPServers", "excludeMCPServers", "disabledMcpServers")


def check_audit_files(report: Report, middlewares: Sequence[Middleware]) -> None:
    """Fail `report` for each audit file that cannot be written, since every call would then be refused."""
    for middleware in middlewares:
        if isinstance(middleware, Audit) and middleware.path is not None:
            path = Path(middleware.path).expanduser()
            try:
                if not path.exists():
                    tempfile.TemporaryFile(dir=Path(os.path.realpath(path)).parent).close()
                elif not path.is_fifo():  # opening that would wait for a reader
                    os.close(os.open(path, os.O_WRONLY | os.O_APPEND))
            except OSError as error:
                reason = error.strerror if path.parent.is_dir() else "its folder does not exist"
                report.fail("audit", f"The audit file {path} cannot be written ({reason}), so calls would be refused.")


async def check_redis(report: Report, config: Config) -> None:
    """Fail `report` if the config shares its tasks through a Redis that cannot be used."""
    options = TaskOptions.of(config.tasks)
    if literal_names("tasks.redis", options.redis):
        report.warn("secret", "The password in tasks.redis is written out. Put the URL in a variable, and refer to it.")
    try:
        url = options.redis_url()
    except ConfigError as error:
        report.fail("tasks", str(error))
        return
    if url is not None:
        from mcpbridge.tasks.redis.link import problem_with

        if problem := await problem_with(url):
            report.fail("tasks", f"The Redis of tasks.redis cannot be used, so tasks would be refused: {problem}.")


def check_auth(report: Report, config: Config) -> "dict[str, Allowed]":
    """Fail `report` for what would stop the config from serving over HTTP.

    Returns:
        What each token, scope and role allows and denies, by its key path.
    """
    try:
        providers = auth_providers(config) or []
    except ConfigError as error:
        report.fail("auth", str(error))
        return {}
    if not providers:
        return {}
    tokens, jwt = by_kind(providers)
    holders: dict[str, Any] = {}
    for index, token in enumerate(tokens):
        try:
            token.prepare()
            if other := next((each for each in tokens[:index] if token.clashes_with(each)), None):
                report.fail("auth", f"{other.env} and {token.env} hold the same token. Give each caller its own.")
        except ConfigError as error:
            report.fail("auth", str(error))
        holders[f"auth.tokens[{index}]"] = token
        holders |= {f"auth.roles.{role.name}": role for role in token.roles or ()}
    allowances = {}
    if jwt is not None:
        holders["auth.jwt"] = jwt
        holders |= {f"auth.roles.{role.name}": role for roles in (jwt.roles or {}).values() for role in roles}
        allowances = {f"auth.jwt.scopes.{scope}": allowed for scope, allowed in (jwt.scopes or {}).items()}
    own = {f"{place}.{key}": getattr(each, key) or {} for place, each in holders.items() for key in ("allow", "deny")}
    return own | allowances


def unmatched_allowances(allowances: "Mapping[str, Allowed]", served: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """A warning for each glob that fits nothing. Misspelled, one under `deny` leaves a tool open.

    Args:
        allowances: As `check_auth` gives them.
        served: The names or URIs of the tools, resources and prompts.
    """
    for place, allowed in allowances.items():
        for kind in KINDS:
            names = served[kind]
            for glob in allowed.get(kind, ()):
                if glob != "*" and not any(_may_match(name, glob, kind) for name in names):
                    noun = kind.removesuffix("s")
                    yield f"{place}.{kind} has {glob!r}, which matches no {noun}.{suggest(glob, names)}"


def _may_match(name: str, glob: str, kind: str) -> bool:
    if kind == "resources" and "{" in name:  # a template stands for many URIs
        fixed, start = name.partition("{")[0], re.split(r"[*?\[]", glob)[0]
        return fixed.startswith(start) or start.startswith(fixed)
    return matches(name, [glob])


def ignored_keys(config: Config, *, is_a_clients: bool) -> Iterator[str]:
    """A warning for each top-level key that has no effect. A client's file has many of its own."""
    for key in config.other_sections:
        is_warned_of = any(warning.startswith(f"{shown_key(key)} ") for warning in config.warnings)
        if key in SOURCE_KINDS or key in _READ_ELSEWHERE or key.startswith("x-") or is_warned_of:
            continue
        if key == "envFile" or (key in ServerEntry.known_keys() and not is_a_clients):
            yield f"{key} is ignored at the top level. Move it into each server's entry."
        elif not is_a_clients:
            yield f"{shown_key(key)} is ignored. Remove it, or start its name with x- if it is there on purpose."
