"""Checking the parts of a config that are no server: its audit files, its `auth` and its top-level keys."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mcpbridge.config.models import Config, ServerEntry
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.names import matches
from mcpbridge.core.schema.sections import shown_key
from mcpbridge.core.text import suggest
from mcpbridge.doctor.reports import Report
from mcpbridge.gateway.auth import auth_providers
from mcpbridge.gateway.source_kinds import SOURCE_KINDS
from mcpbridge.invoker.messages import Middleware
from mcpbridge.invoker.middleware import Audit

if TYPE_CHECKING:
    from mcpbridge.server.auth.providers import Allowed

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


def check_auth(report: Report, config: Config) -> "dict[str, Allowed]":
    """Fail `report` for what would stop the config from serving over HTTP.

    Returns:
        What each token and scope allows, by its key path.
    """
    try:
        providers = auth_providers(config) or []
    except ConfigError as error:
        report.fail("auth", str(error))
        return {}
    allowances = {}
    for index, provider in enumerate(providers):
        try:
            provider.prepare()
        except ConfigError as error:
            report.fail("auth", str(error))
        allowances[f"auth.tokens[{index}].allow"] = getattr(provider, "allow", None) or {}
        for scope, allowed in (getattr(provider, "scopes", None) or {}).items():
            allowances[f"auth.jwt.scopes.{scope}"] = allowed
    return allowances


def unmatched_allowances(allowances: "Mapping[str, Allowed]", served: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """A warning for each glob that allows nothing.

    Args:
        allowances: As `check_auth` gives them.
        served: The names or URIs of the tools, resources and prompts.
    """
    for place, allowed in allowances.items():
        for kind, globs in allowed.items():
            names = served[kind]
            for glob in globs:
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
