"""Approving the tools of a config's servers, and checking them against what was approved."""

import os
from dataclasses import dataclass
from pathlib import Path

from mcpbridge.client import lock
from mcpbridge.client.toolset import MCPToolset
from mcpbridge.config.models import Config
from mcpbridge.config.targets import parse_target
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError, MCPBridgeError, MCPConnectionError
from mcpbridge.core.runtime.concurrency import gather, run_blocking
from mcpbridge.gateway.building import read_for_use
from mcpbridge.gateway.entries import build_servers


@dataclass(frozen=True)
class LockReport:
    path: Path
    tools: dict[str, int]
    """How many each server offers now."""
    drift: list[lock.Drift]
    """How they differ from the lock file as it was. Empty if there was none."""


def lock_config(path: str | os.PathLike[str]) -> LockReport:
    """Approve the servers as they are now, in a lock file beside the config.

    Raises:
        ConfigError: The config is broken, or the lock file cannot be written.
        MCPConnectionError: A server cannot be reached, so nothing was written.
    """
    config = _read(path)
    live = run_blocking(_list_all(config, "The lock file was not written"))
    try:
        drift = lock.drift(lock.read_lock(config.lock_path), live)
    except ConfigError:  # writing it is the cure for a missing or damaged one
        drift = []
    lock.write_lock(config.lock_path, live)
    return _report(config, live, drift)


def check_lock(path: str | os.PathLike[str]) -> LockReport:
    """Compare the servers with the config's lock file, and write nothing.

    Raises:
        ConfigError: The config is broken, or the lock file is missing or unreadable.
        MCPConnectionError: A server cannot be reached.
    """
    config = _read(path)
    locked = lock.read_lock(config.lock_path)
    live = run_blocking(_list_all(config, "The lock file cannot be checked"))
    return _report(config, live, lock.drift(locked, live))


def _read(path: str | os.PathLike[str]) -> Config:
    if parse_target(path, commands=True).kind != "config":
        raise ConfigError("A lock file belongs to a config file. Name one that lists the servers under mcpServers.")
    return read_for_use(path)


def _report(config: Config, live: lock.Servers, drift: list[lock.Drift]) -> LockReport:
    return LockReport(config.lock_path, {name: len(entry["tools"]) for name, entry in live.items()}, drift)


async def _list_all(config: Config, consequence: str) -> lock.Servers:
    entries: dict[str, Json] = {}
    failures: dict[str, MCPBridgeError] = {}

    async def list_one(name: str, toolset: MCPToolset) -> None:
        try:
            entries[name] = await toolset.lock_entry()
        except MCPBridgeError as error:
            failures[name] = error
        finally:
            await toolset.close_async()

    servers = build_servers(config)
    await gather([list_one(name, toolset) for name, toolset in servers.items()])
    if failures:
        reasons = "".join(f"\n{failures[name]}" for name in servers if name in failures)
        raise MCPConnectionError(f"{consequence}, since not every server answered.{reasons}")
    # Once more: a server may repeat a secret that only a slower one's start made known.
    return {name: lock.without_secrets(entries[name]) for name in servers}
