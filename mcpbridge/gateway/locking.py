"""Approving the tools of a config's servers, and checking them against what was approved."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mcpbridge.client import lock
from mcpbridge.client.toolset import MCPToolset
from mcpbridge.config.models import Config
from mcpbridge.config.targets import parse_target
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError, MCPBridgeError, MCPConnectionError
from mcpbridge.core.names import as_globs, matches
from mcpbridge.core.runtime.concurrency import gather, run_blocking
from mcpbridge.core.runtime.files import editing
from mcpbridge.core.text import suggest
from mcpbridge.gateway.building import read_for_use
from mcpbridge.gateway.entries import build_servers
from mcpbridge.gateway.routing.known_callers import serve_one_user
from mcpbridge.gateway.routing.sources import Source


@dataclass(frozen=True)
class LockReport:
    """What `lock_config` approved, or what `check_lock` found."""

    path: Path
    """The lock file."""
    tools: dict[str, int]
    """How many tools each server offers now. With `only`, how many of those match."""
    drift: list[lock.Drift]
    """How the tools differ from the lock file as it was. Empty if nothing differs, or if there was no file."""
    other_drift: int = 0
    """With `only`, how many more differences the same servers have."""
    callers: dict[str, str] = field(default_factory=dict)
    """For each server that takes `${caller:NAME}` or `${caller.name}`, the caller that it was listed as."""


def lock_config(
    path: str | os.PathLike[str], *, only: str | Sequence[str] | None = None, caller: str | None = None
) -> LockReport:
    """Approve the servers as they are now, in a lock file beside the config.

    Args:
        path: The config file, or an OpenAPI description.
        only: Globs of the served names to approve. The rest of the lock file stays as it is, and only the servers
            that could have such a name are started. A glob for all of a server's tools covers its instructions too.
        caller: The name of the caller to list as, where a server takes `${caller:NAME}` or `${caller.name}`. By
            default, the first in `auth.tokens` who has its variables.

    Raises:
        ConfigError: The config is broken, or the lock file cannot be written. With `only`, also if there is no lock
            file or a glob matches nothing.
        MCPConnectionError: A server cannot be reached, so nothing was written.
    """
    config = _read(path)
    if only is not None:
        _require_lock(config)
    listing = _Listing(config, only, caller, "The lock file was not written")
    with editing(config.lock_path):
        try:
            locked = lock.read_lock(config.lock_path)
        except ConfigError:
            if only is not None:
                raise
            locked = listing.live  # writing it is the cure for a missing or damaged one
        approved = listing.applied_to(locked)
        lock.write_lock(config.lock_path, approved)
    return listing.report(locked, approved)


def check_lock(
    path: str | os.PathLike[str], *, only: str | Sequence[str] | None = None, caller: str | None = None
) -> LockReport:
    """Compare the servers with the config's lock file, and write nothing.

    Args:
        path: The config file.
        only: Globs of the served names to compare, as for `lock_config`.
        caller: As for `lock_config`.

    Raises:
        ConfigError: The config is broken, or the lock file is missing or unreadable.
        MCPConnectionError: A server cannot be reached.
    """
    config = _read(path)
    locked = lock.read_lock(config.lock_path)
    listing = _Listing(config, only, caller, "The lock file cannot be checked")
    return listing.report(locked, listing.applied_to(locked))


def _read(path: str | os.PathLike[str]) -> Config:
    target = parse_target(path, commands=True)
    if target.kind not in ("config", "openapi") or target.is_remote:
        listed = "the description's URL under openapi" if target.kind == "openapi" else "the servers under mcpServers"
        raise ConfigError(f"A lock file belongs to a config file. Name one that lists {listed}.")
    return read_for_use(path)


def _require_lock(config: Config) -> None:
    if not os.path.lexists(config.lock_path):
        raise ConfigError(
            f"There is no {config.lock_path.name} yet, and one with only some tools would withhold all the others. "
            "Lock the whole config first."
        )


class _Listing:
    """What the servers that `only` needs say now."""

    def __init__(self, config: Config, only: str | Sequence[str] | None, caller: str | None, consequence: str) -> None:
        self._path = config.lock_path
        self._globs = None if only is None else as_globs(only, "only")
        self._servers = {name: each for name, each in build_servers(config).items() if self._needs(name, each)}
        self._callers = serve_one_user(self._servers.values(), config, caller, only_lists=True)
        self.live = run_blocking(_list_all(self._servers, consequence))

    def applied_to(self, locked: lock.Servers) -> lock.Servers:
        """`locked`, with what is to be approved as it is now."""
        if self._globs is None:
            return self.live
        self._require_matches(self._globs, locked)
        approved = dict(locked)
        for name, live in self.live.items():
            old = locked.get(name, {"tools": {}})
            prefix = self._servers[name].selection.prefixed("")
            if any(glob.endswith("*") and matches(prefix, [glob]) for glob in self._globs):
                approved[name] = live
            elif any(self._is_chosen(name, tool) for tool in (*old["tools"], *live["tools"])):
                kept = {tool: each for tool, each in old["tools"].items() if not self._is_chosen(name, tool)}
                chosen = {tool: each for tool, each in live["tools"].items() if self._is_chosen(name, tool)}
                approved[name] = lock.with_tools(old, live, kept | chosen)
        return approved

    def report(self, locked: lock.Servers, approved: lock.Servers) -> LockReport:
        tools = {}
        for name, entry in self.live.items():
            tools[name] = sum(self._is_chosen(name, tool) for tool in entry["tools"])
        others = lock.drift({name: approved[name] for name in self.live if name in approved}, self.live)
        if self._globs is None:
            return LockReport(self._path, tools, lock.drift(locked, approved), callers=self._callers)
        pending = {(each.server, each.tool) for each in others}
        before = {name: locked[name] for name in self.live if name in locked}
        drift = [each for each in lock.drift(before, self.live) if (each.server, each.tool) not in pending]
        tools = {name: count for name, count in tools.items() if count}
        return LockReport(self._path, tools, drift, len(others), self._callers)

    def _needs(self, name: str, server: MCPToolset) -> bool:
        if self._globs is None:
            return True
        source = Source(name, server)
        for glob in self._globs:
            start = re.split(r"[*?\[]", glob)[0]
            if source.could_offer(start) or (start != glob and source.prefix.startswith(start)):
                return True
        return False

    def _is_chosen(self, server: str, tool: str) -> bool:
        return self._globs is None or matches(self._servers[server].selection.tool_name(tool), self._globs)

    def _require_matches(self, globs: Sequence[str], locked: lock.Servers) -> None:
        served = []
        for name, server in self._servers.items():
            served.append(server.selection.prefixed(""))  # a server may have instructions and no tool
            served += map(
                server.selection.tool_name, {**locked.get(name, {}).get("tools", {}), **self.live[name]["tools"]}
            )
        for glob in globs:
            if not any(matches(name, [glob]) for name in served):
                hint = suggest(glob, served) or " Give it as the gateway serves it, as in SERVER__TOOL."
                raise ConfigError(f"No tool matches {glob!r}, so the lock file is as it was.{hint}")


async def _list_all(servers: Mapping[str, MCPToolset], consequence: str) -> lock.Servers:
    entries: dict[str, Json] = {}
    failures: dict[str, MCPBridgeError] = {}

    async def list_one(name: str, toolset: MCPToolset) -> None:
        try:
            entries[name] = await toolset.lock_entry()
        except MCPBridgeError as error:
            failures[name] = error
        finally:
            await toolset.close_async()

    await gather([list_one(name, toolset) for name, toolset in servers.items()])
    if failures:
        reasons = "".join(f"\n{failures[name]}" for name in servers if name in failures)
        raise MCPConnectionError(f"{consequence}, since not every server answered.{reasons}")
    # Once more: a server may repeat a secret that only a slower one's start made known.
    return {name: lock.without_secrets(entries[name]) for name in servers}
