"""Starting an entry as a desktop client would, before it is written."""

import json
import subprocess
import sys
from pathlib import Path

from mcp.client.stdio import get_default_environment

from mcpbridge.client.endpoints import StdioServerInfo
from mcpbridge.client.toolset import MCPToolset
from mcpbridge.core.errors import ConfigError, MCPBridgeError
from mcpbridge.core.runtime.system import DESKTOP_PATH
from mcpbridge.core.secrets.values import NotSecret
from mcpbridge.desktop.launch import MCPBRIDGE, Launch

_SECONDS = 60


def try_launch(launch: Launch) -> int:
    """Returns the number of tools that it offers.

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


def _check_servers(config: str, environment: dict[str, str], folder: str) -> None:
    doctor = subprocess.run(
        [sys.executable, *MCPBRIDGE, "doctor", "--json", config],
        env={**get_default_environment(), **environment},
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if doctor.returncode:
        reports = json.loads(doctor.stdout)["servers"] if doctor.stdout else []
        faults = [
            f"\n{report['name']}: {finding['message']}"
            for report in reports
            for finding in report["findings"]
            if finding["level"] == "error"
        ]
        raise ConfigError("".join(faults) or doctor.stderr.decode(errors="replace").strip())
