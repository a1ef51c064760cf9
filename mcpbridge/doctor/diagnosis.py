"""Checking all the servers of a target, or of the installed clients, at once."""

import os
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from mcpbridge.config.targets import Target, parse_target
from mcpbridge.core.content import Json
from mcpbridge.core.runtime.concurrency import gather, run_blocking
from mcpbridge.desktop import clients
from mcpbridge.desktop.clients import Client
from mcpbridge.doctor.python_targets import examine_python
from mcpbridge.doctor.reports import DEADLINE_SECONDS, Report
from mcpbridge.gateway.targets import load_toolset


@dataclass(frozen=True)
class Diagnosis:
    """What `diagnose` found."""

    servers: list[Report]
    """A report on each server, Python target and chain, and on a config file that has faults of its own."""
    files: list[Path]
    """The config files that were read."""

    @property
    def ok(self) -> bool:
        """Whether nothing is broken. There may be warnings."""
        return all(report.status != "broken" for report in self.servers)

    def to_dict(self) -> Json:
        """As `doctor --json` prints it."""
        servers = [{"name": report.name, "status": report.status, **asdict(report)} for report in self.servers]
        return {"ok": self.ok, "files": list(map(str, self.files)), "servers": servers}


def diagnose(
    target: str | os.PathLike[str] | Target | None = None, *, timeout: float | None = None, caller: str | None = None
) -> Diagnosis:
    """Start each server, list its tools and stop it. What is wrong with one is reported, and not raised.

    Args:
        target: A Python file or module, a config, a description or a URL. By default, the installed clients' files.
        timeout: The seconds that each server gets. By default, its entry's own `connection_timeout`, or 30.
        caller: For a config, as for `lock_config`.

    Raises:
        ConfigError: `target` is none of those.
    """
    return run_blocking(diagnose_async(target, timeout=timeout, caller=caller))


async def diagnose_async(
    target: str | os.PathLike[str] | Target | None = None, *, timeout: float | None = None, caller: str | None = None
) -> Diagnosis:
    """The async variant of `diagnose`."""
    files: dict[Path, Client | None] = dict(clients.installed_files())
    if target is not None:
        target = target if isinstance(target, Target) else parse_target(target)
        if target.kind != "config":
            return Diagnosis([await _examine_target(target, timeout or DEADLINE_SECONDS)], [])
        path = Path(os.path.abspath(target.path))  # noqa: PTH100 - as the reader takes it
        files = {path: (files | clients.project_files()).get(path)}
    from mcpbridge.doctor.files import FileCheck  # a Python target does without the SDK

    by_file = await gather([FileCheck(path, client, timeout, caller).run() for path, client in files.items()])
    reports = [report for each in by_file for report in each]
    for path in clients.project_files() if target is None else ():
        reports.append(Report(path.name, str(path)))
        # A checkout is anyone's. Clients, too, ask before they run what it names.
        reports[-1].warn("config", "A project's servers are not started unasked. Give this file as the target.")
    return Diagnosis(reports, list(files))


async def _examine_target(target: Target, seconds: float) -> Report:
    if target.is_python:
        report = Report(target.location)
        await examine_python(report, partial(load_toolset, target), seconds)
        return report
    from mcpbridge.client.toolset import MCPToolset
    from mcpbridge.doctor.servers import check_path, examine_server

    toolset = load_toolset(target, connection_timeout=seconds)
    assert isinstance(toolset, MCPToolset)
    report = Report(toolset.name)
    await examine_server(report, toolset)
    check_path(report, toolset)
    return report
