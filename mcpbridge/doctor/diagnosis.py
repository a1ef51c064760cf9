"""Checking all the servers of a target, or of the installed clients, at once."""

import os
import shlex
from collections.abc import Awaitable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from mcpbridge.chains.toolset import build_chains
from mcpbridge.client.lock import Servers
from mcpbridge.client.toolset import MCPToolset
from mcpbridge.config import dialects
from mcpbridge.config.documents import read_document
from mcpbridge.config.models import Config, ServerEntry
from mcpbridge.config.reader import config_of
from mcpbridge.config.targets import Target, parse_target
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.runtime.concurrency import gather, run_blocking
from mcpbridge.desktop import clients
from mcpbridge.desktop.clients import Client
from mcpbridge.doctor.servers import Report, examine_python, examine_server
from mcpbridge.gateway.auth import auth_providers
from mcpbridge.gateway.building import require_content
from mcpbridge.gateway.entries import build_local, build_server, current_lock
from mcpbridge.gateway.middleware import build_middlewares, unmatched_globs
from mcpbridge.gateway.targets import load_toolset
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import Toolset

_SECONDS = 30


@dataclass(frozen=True)
class Diagnosis:
    servers: list[Report]
    files: list[Path]
    """The config files that were read."""

    @property
    def ok(self) -> bool:
        """Whether nothing is broken. There may be warnings."""
        return all(report.status != "broken" for report in self.servers)

    def to_dict(self) -> Json:
        servers = [{"name": report.name, "status": report.status, **asdict(report)} for report in self.servers]
        return {"ok": self.ok, "files": list(map(str, self.files)), "servers": servers}


def diagnose(target: str | os.PathLike[str] | Target | None = None, *, timeout: float | None = None) -> Diagnosis:
    """Start each server, list its tools and stop it. Without a target, those of the installed clients.

    `timeout` is the seconds that each gets. By default it is the entry's own `connection_timeout`, or 30.
    """
    return run_blocking(diagnose_async(target, timeout=timeout))


async def diagnose_async(
    target: str | os.PathLike[str] | Target | None = None, *, timeout: float | None = None
) -> Diagnosis:
    files: dict[Path, Client | None] = dict(clients.installed_files())
    if target is not None:
        target = target if isinstance(target, Target) else parse_target(target)
        if target.kind != "config":
            return Diagnosis([await _examine_target(target, timeout or _SECONDS)], [])
        path = Path(os.path.abspath(target.path))  # noqa: PTH100 - as the reader takes it
        files = {path: (files | clients.project_files()).get(path)}
    by_file = await gather([_FileCheck(path, client, timeout).run() for path, client in files.items()])
    reports = [report for each in by_file for report in each]
    for path in clients.project_files() if target is None else ():
        reports.append(Report(path.name, str(path)))
        # A checkout is anyone's. Clients, too, ask before they run what it names.
        reports[-1].warn("config", "A project's servers are not started unasked. Give this file as the target.")
    return Diagnosis(reports, list(files))


async def _examine_target(target: Target, seconds: float) -> Report:
    if target.kind in ("file", "module"):
        report = Report(target.location)
        await examine_python(report, partial(load_toolset, target), seconds)
        return report
    toolset = load_toolset(target, connection_timeout=seconds)
    assert isinstance(toolset, MCPToolset)
    await examine_server(report := Report(toolset.name), toolset)
    return report


class _FileCheck:
    def __init__(self, path: Path, client: Client | None, timeout: float | None) -> None:
        self.path, self.client, self.timeout = path, client, timeout
        self.reports: list[Report] = []
        self.own = self._report(path.name)

    async def run(self) -> list[Report]:
        try:
            await gather([self._examine(config) for config in self._read()])
        except ConfigError as error:
            self.own.fail("config", str(error).removeprefix(f"{self.path}: "))
        return [report for report in self.reports if report is not self.own or report.findings]

    def _report(self, name: str) -> Report:
        self.reports.append(Report(name, str(self.path)))
        return self.reports[-1]

    def _read(self) -> list[Config]:
        document = read_document(self.path)
        projects = document.get("projects")  # Claude Code keeps a project's private servers here
        project = projects.get(str(Path.cwd())) if isinstance(projects, dict) else None
        here = {"mcpServers": project.get("mcpServers")} if isinstance(project, dict) else {}
        return [*self._configs(document, self.path), *(self._configs(here, Path.cwd() / ".mcp.json") if here else ())]

    def _configs(self, document: Json, path: Path) -> list[Config]:
        """The whole, or if that is refused, each entry alone, so that a wrong one hides no other's faults."""
        try:
            return [config_of(document, path)]
        except ConfigError as error:
            whole = error
        configs, refused = [], []
        for section in dialects.SERVER_SECTIONS:
            for name, entry in entries.items() if isinstance(entries := document.get(section), dict) else ():
                try:
                    configs.append(config_of({section: {name: entry}, "inputs": document.get("inputs")}, path))
                except ConfigError as error:
                    refused.append(str(error))
                    self._report(name).fail("config", str(error).removeprefix(f"{path}: "))
        if str(whole) not in refused:
            self.own.fail("config", str(whole).removeprefix(f"{path}: "))
        return configs

    async def _examine(self, config: Config) -> None:
        for warning in config.warnings:
            if not any(f"{name} is not served: " in warning for name in config.broken):
                self.own.warn("config", warning)
        for name in config.broken:
            self._report(name).fail("config", config.refused[name])
        locked = None
        try:
            locked = current_lock(config)
        except ConfigError as error:
            self.own.fail("lock", str(error))
        enabled = {name: entry for name, entry in config.servers.items() if not entry.disabled}
        checks: list[Awaitable[list[Tool]]] = [
            self._examine_local(config, [self._report(each) for each in config.local]),
            *(self._examine_entry(self._report(name), entry, config, locked) for name, entry in enabled.items()),
        ]
        tools = {tool.name: tool for each in reversed(await gather(checks)) for tool in each}
        middlewares = build_middlewares(config)
        if all(report.status != "broken" for report in self.reports):
            for warning in unmatched_globs(middlewares, [*tools, *config.pipelines]):
                self.own.warn("config", warning)
        chains = build_chains(config.pipelines, Toolset(tools.values()))
        chains.loaded()
        for name, problem in chains.problems.items():
            self._report(name).fail("chain", problem)
        if self.client is None:
            require_content(config)
            auth_providers(config)

    async def _examine_local(self, config: Config, reports: list[Report]) -> list[Tool]:
        tools = []
        for report in reports:  # in turn, since they may import each other
            load = partial(build_local, report.name, config.base)
            tools += await examine_python(report, load, self.timeout or _SECONDS)
        return tools

    async def _examine_entry(
        self, report: Report, entry: ServerEntry, config: Config, locked: Servers | None
    ) -> list[Tool]:
        client = self.client
        if entry.on_demand and report.name not in (locked or {}):
            command = shlex.join(["mcpbridge", "lock", str(config.path)])
            report.fail("lock", f"It starts on demand, and no lock file lists its tools. Run `{command}`.")
        if client is not None and not client.passes_variables and "${" in str([entry.args, entry.env]):
            report.warn("config", f"{client.title} passes ${{NAME}} on as it is, and fills in no variable.")
        seconds = self.timeout or entry.connection_timeout
        started = entry.model_copy(update={"on_demand": False, "idle_timeout": None, "connection_timeout": seconds})
        try:
            toolset = build_server(report.name, started, config.base, None)
        except ValueError as error:
            report.fail("config", str(error))
            return []
        tools = await examine_server(report, toolset, locked, client)
        patience = client.start_seconds if client and "connection_timeout" not in entry.model_fields_set else None
        if client and patience and (report.start_seconds or 0) > patience:
            report.warn("slow", f"{client.title} waits only {patience:g} s for it. Set startup_timeout_sec.")
        return tools
