"""Examining one server. No tool is called."""

import time
from collections.abc import Collection
from contextlib import suppress

from mcpbridge.client import lock
from mcpbridge.client.endpoints import SSEServerInfo, StdioServerInfo
from mcpbridge.client.toolset import MCPToolset
from mcpbridge.core.callers import Audience, Kind
from mcpbridge.core.errors import ConfigError, describe
from mcpbridge.core.runtime.system import DESKTOP_PATH, search_path
from mcpbridge.desktop.clients import CLIENTS, Client, programs_off_path
from mcpbridge.doctor.reports import Report
from mcpbridge.doctor.schemas import refusals
from mcpbridge.gateway.routing.sources import cause_of
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import Item


async def examine_server(
    report: Report,
    toolset: MCPToolset,
    locked: lock.Servers | None = None,
    client: Client | None = None,
    also: Collection[Kind] = (),
) -> list[Item]:
    """Start a server, list it and stop it.

    Args:
        report: Is filled in.
        toolset: The server.
        locked: The lock file's content, if there is one.
        client: The desktop client that starts it, if any.
        also: What to list besides its tools.

    Returns:
        What it offers, less the tools that the lock would withhold.
    """
    endpoint, began = toolset.server_info, time.monotonic()
    report.transport = {StdioServerInfo: "stdio", SSEServerInfo: "sse"}.get(type(endpoint), "http")
    items: list[Item] = []
    toolset.serve_to(Audience())  # so that it lists what a gateway would be offered
    try:
        await toolset.warm_up_async()
        session = toolset.connection.current
        report.start_seconds = round(time.monotonic() - began, 2)
        if session is not None:
            report.transport, report.protocol = session.transport, session.version
        offered = toolset.catalog.items["tools"]
        report.measure(offered.values())
        for kind, message in refusals({name: tool.parameters for name, tool in offered.items()}):
            report.warn(kind, message)
        for warning in toolset.catalog.warnings:
            report.warn("listing", warning)
        if session is not None and session.process is not None and session.process.noise:
            report.warn(
                "noise",
                f"It wrote {session.process.noise!r} to stdout, which is for the protocol alone. "
                "Some clients disconnect at that. Have it print to stderr.",
            )
        withheld = set() if locked is None else await _check_lock(report, toolset, locked)
        items += [tool for name, tool in offered.items() if name not in withheld]
        for other in also:
            await toolset.ensure_listed(other)
        items += [item for item in toolset.loaded() if not isinstance(item, Tool)]
    except Exception as error:
        report.fail("connection", cause_of(describe(error), toolset.name))
    finally:
        await toolset.close_async()
    names = ", ".join(dict.fromkeys(endpoint.literal_credentials()))
    if names:
        fix = "Put it in an environment variable, and refer to that."
        if client is not None and client in CLIENTS and not client.passes_variables:
            fix = f"`mcpbridge import {client.name} servers.yaml` moves it to a file that only you can read."
        report.warn("secret", f"A credential is written out: {names}. {fix}")
    return items


async def _check_lock(report: Report, toolset: MCPToolset, locked: lock.Servers) -> set[str | None]:
    name = toolset.name
    drift = lock.drift({name: locked[name]} if name in locked else {}, {name: await toolset.lock_entry()})
    if drift:
        listed = ", ".join(f"{each.tool or 'instructions'} {each.kind}" for each in drift[:5])
        if len(drift) > 5:
            listed += f" and {len(drift) - 5} more"
        report.warn(
            "lock",
            f"It differs from the lock file: {listed}. What is new or changed is withheld. {lock.HOW_TO_APPROVE}",
        )
    return {each.tool for each in drift}


def check_path(report: Report, toolset: MCPToolset, client: Client | None = None) -> None:
    """Warn if this shell finds the server's command and a desktop client would not."""
    endpoint = toolset.server_info
    if not isinstance(endpoint, StdioServerInfo) or (client and client.runs_in_terminal):
        return
    with suppress(ConfigError):  # an unset variable has been reported
        resolved = endpoint.resolve()
        for program in programs_off_path(resolved["command"], search_path(resolved["env"]) or DESKTOP_PATH)[:1]:
            fix = f"Add {program.parent} to a PATH in its env." if client else "`mcpbridge install` adds its folder."
            report.warn("path", f"{program.name!r} is on this shell's PATH, but not on a desktop client's. {fix}")
