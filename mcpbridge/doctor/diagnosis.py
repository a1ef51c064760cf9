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
from mcpbridge.config.clients import mapping_at
from mcpbridge.config.documents import read_document
from mcpbridge.config.models import Config, ServerEntry
from mcpbridge.config.reader import config_of
from mcpbridge.config.targets import Target, parse_target
from mcpbridge.core.callers import Kind
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.runtime.concurrency import gather, run_blocking
from mcpbridge.desktop import clients
from mcpbridge.desktop.clients import Client
from mcpbridge.doctor.servers import Report, examine_python, examine_server
from mcpbridge.doctor.settings import check_audit_files, check_auth, ignored_keys, unmatched_allowances
from mcpbridge.gateway.building import require_content
from mcpbridge.gateway.entries import build_local, build_server, current_lock
from mcpbridge.gateway.middleware import build_middlewares, unmatched_globs
from mcpbridge.gateway.routing.names import uri_prefix
from mcpbridge.gateway.targets import load_toolset
from mcpbridge.tools.prompt import Prompt
from mcpbridge.tools.resource import Resource
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import Item, Toolset

_SECONDS = 30
_LISTED_ON_REQUEST: tuple[Kind, ...] = ("resources", "prompts")


@dataclass(frozen=True)
class Diagnosis:
    """What `diagnose` found."""

    servers: list[Report]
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


def diagnose(target: str | os.PathLike[str] | Target | None = None, *, timeout: float | None = None) -> Diagnosis:
    """Start each server, list its tools and stop it. What is wrong with one is reported, and not raised.

    Args:
        target: A Python file or module, a config file or a URL. By default, the installed clients' files.
        timeout: The seconds that each server gets. By default, its entry's own `connection_timeout`, or 30.

    Raises:
        ConfigError: `target` is none of those.
    """
    return run_blocking(diagnose_async(target, timeout=timeout))


async def diagnose_async(
    target: str | os.PathLike[str] | Target | None = None, *, timeout: float | None = None
) -> Diagnosis:
    """The async variant of `diagnose`."""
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
    report = Report(toolset.name)
    await examine_server(report, toolset)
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
        configs = self._configs(document, self.path)
        if isinstance(project, dict):
            configs += self._configs({"mcpServers": project.get("mcpServers")}, Path.cwd() / ".mcp.json")
        return configs

    def _configs(self, document: Json, path: Path) -> list[Config]:
        """The whole, or if that is refused, each entry alone, so that a wrong one hides no other's faults."""
        try:
            return [config_of(document, path)]
        except ConfigError as error:
            whole = error
        configs, refused = [], []
        for section in dialects.SERVER_SECTIONS:
            for name, entry in mapping_at(document, section).items():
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
        for warning in ignored_keys(config, is_a_clients=self.client is not None or config.is_clients_file):
            self.own.warn("config", warning)
        for name in config.broken:
            self._report(name).fail("config", config.refused[name])
        locked = None
        try:
            locked = current_lock(config)
        except ConfigError as error:
            self.own.fail("lock", str(error))
        enabled = {name: entry for name, entry in config.servers.items() if not entry.disabled}
        allowances = check_auth(self.own, config)
        also: list[Kind] = [kind for kind in _LISTED_ON_REQUEST if any(each.get(kind) for each in allowances.values())]
        checks: list[Awaitable[list[Item]]] = [
            self._examine_local(config, [self._report(each) for each in config.local])
        ]
        for name, entry in enabled.items():
            checks.append(self._examine_entry(self._report(name), entry, config, locked, also))
        local, *by_server = await gather(checks)
        items = [*local, *(item for each in by_server for item in each)]
        tools = {item.name: item for item in reversed(items) if isinstance(item, Tool)}
        middlewares = build_middlewares(config)
        check_audit_files(self.own, middlewares)
        if all(report.status != "broken" for report in self.reports if report is not self.own):
            served = {
                "tools": [*tools, *config.pipelines],
                "prompts": [item.name for item in items if isinstance(item, Prompt)],
                "resources": [item.uri for item in items if isinstance(item, Resource)],
            }
            for name, offered in zip(enabled, by_server, strict=True):
                served["resources"] += [
                    uri_prefix(name, each.uri) + each.uri for each in offered if isinstance(each, Resource)
                ]
            for warning in (*unmatched_globs(middlewares, served["tools"]), *unmatched_allowances(allowances, served)):
                self.own.warn("config", warning)
        chains = build_chains(config.pipelines, Toolset(tools.values()))
        chains.loaded()
        for name, problem in chains.problems.items():
            self._report(name).fail("chain", problem)
        if self.client is None:
            require_content(config)

    async def _examine_local(self, config: Config, reports: list[Report]) -> list[Item]:
        items = []
        for report in reports:  # in turn, since they may import each other
            load = partial(build_local, report.name, config.base)
            items += await examine_python(report, load, self.timeout or _SECONDS)
        return items

    async def _examine_entry(
        self, report: Report, entry: ServerEntry, config: Config, locked: Servers | None, also: list[Kind]
    ) -> list[Item]:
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
        items = await examine_server(report, toolset, locked, client, also)
        if client is not None and "connection_timeout" not in entry.model_fields_set:
            patience = client.start_seconds
            if patience and (report.start_seconds or 0) > patience:
                report.warn("slow", f"{client.title} waits only {patience:g} s for it. Set startup_timeout_sec.")
        return items
