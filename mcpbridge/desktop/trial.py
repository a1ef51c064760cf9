"""Starting a server, or a client's entry for us, before it is written anywhere."""

import json
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from mcp.client.stdio import get_default_environment

from mcpbridge.client.endpoints import StdioServerInfo
from mcpbridge.client.toolset import MCPToolset
from mcpbridge.config.models import ServerEntry
from mcpbridge.core.callers import Caller
from mcpbridge.core.errors import ConfigError, MCPBridgeError
from mcpbridge.core.runtime.concurrency import gather, run_blocking
from mcpbridge.core.runtime.system import DESKTOP_PATH, merge_environments
from mcpbridge.core.secrets.values import NotSecret
from mcpbridge.desktop.launch import MCPBRIDGE, Launch
from mcpbridge.gateway.entries import build_server
from mcpbridge.gateway.routing.sources import cause_of

_SECONDS = 60


def try_servers(entries: Mapping[str, ServerEntry], base: Path) -> dict[str, int | str]:
    """Start servers as a gateway would, all at once, and stop them again.

    Args:
        entries: By name.
        base: Where their relative paths start.

    Returns:
        For each, the number of its tools, or why it does not start.
    """

    async def try_one(name: str, entry: ServerEntry) -> int | str:
        try:
            toolset = build_server(name, entry.model_copy(update={"on_demand": False}), base, None)
            if toolset.is_per_caller:
                toolset.serve_only(Caller("local"))
            async with toolset:
                return len(toolset.catalog.items["tools"])
        except MCPBridgeError as error:
            return cause_of(str(error), name)

    async def try_all() -> list[int | str]:
        return await gather([try_one(name, entry) for name, entry in entries.items()])

    return dict(zip(entries, run_blocking(try_all()), strict=True))


def try_launch(launch: Launch) -> int:
    """Start an entry as a desktop client would. Returns the number of tools that it offers.

    Raises:
        ConfigError: It does not start, or one of its servers does not.
    """
    root = Path.cwd().anchor
    try:
        environment = {"PATH": DESKTOP_PATH, **launch.environment()}
        if launch.target.kind == "config":  # a gateway starts whether or not its servers do
            _check_servers(launch.target.location, environment, root)
        verbatim = {name: NotSecret(value) for name, value in environment.items()}
        endpoint = StdioServerInfo(sys.executable, list(map(NotSecret, launch.arguments)), env=verbatim, cwd=root)
        with MCPToolset(endpoint, name="it", connection_timeout=_SECONDS) as toolset:
            return len(toolset)
    except MCPBridgeError as error:
        raise ConfigError(
            f"Nothing was written, because the target does not start as a client would start it. "
            f"{str(error).replace('Cannot connect to it: it', 'It')}\n"
            "--env NAME passes on a variable that it needs, and --no-check installs it as it is."
        ) from None


def require_mcpbridge_starts() -> None:
    """Check that a client can start mcpbridge itself, without this shell's environment.

    Raises:
        ConfigError: It cannot.
    """
    done = _run_bare(["--version"], {"PATH": DESKTOP_PATH}, Path.cwd().anchor)
    if done.returncode:
        raise ConfigError(
            f"Nothing was moved, because a client could not start mcpbridge. Install it for {sys.executable}.\n"
            + done.stderr.decode(errors="replace").strip()
        )


def _check_servers(config: str, environment: dict[str, str], folder: str) -> None:
    doctor = _run_bare(["doctor", "--json", config], environment, folder)
    if not doctor.returncode:
        return
    if not doctor.stdout:
        raise ConfigError(doctor.stderr.decode(errors="replace").strip())
    faults = ""
    for report in json.loads(doctor.stdout)["servers"]:
        for finding in report["findings"]:
            if finding["level"] == "error" and finding["kind"] != "auth":  # which is not used on stdio
                faults += f"\n{report['name']}: {finding['message']}"
    if faults:
        raise ConfigError(faults)


def _run_bare(arguments: list[str], environment: dict[str, str], folder: str) -> "subprocess.CompletedProcess[bytes]":
    return subprocess.run(
        [sys.executable, *MCPBRIDGE, *arguments],
        env=merge_environments(get_default_environment(), environment),
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
