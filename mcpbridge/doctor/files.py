"""Checking a config, or a client's file, with all of its servers at once."""

import shlex
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from mcpbridge.chains.toolset import build_chains
from mcpbridge.client.lock import Servers
from mcpbridge.config import dialects
from mcpbridge.config.clients import mapping_at
from mcpbridge.config.documents import read_document
from mcpbridge.config.models import ApiEntry, Config, ServerEntry
from mcpbridge.config.reader import config_of
from mcpbridge.core.callers import Kind
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.runtime.concurrency import gather
from mcpbridge.desktop.changes import gateway_notes, installed_gateways
from mcpbridge.desktop.clients import Client
from mcpbridge.doctor.callers import choose_caller
from mcpbridge.doctor.python_targets import examine_python
from mcpbridge.doctor.reports import DEADLINE_SECONDS, Report
from mcpbridge.doctor.servers import check_path, examine_server
from mcpbridge.doctor.settings import check_audit_files, check_auth, check_redis, ignored_keys, unmatched_allowances
from mcpbridge.gateway.building import require_content
from mcpbridge.gateway.entries import build_local, build_server, current_lock
from mcpbridge.gateway.middleware import build_middlewares, unmatched_globs
from mcpbridge.gateway.recipes import BuildOptions
from mcpbridge.gateway.routing.known_callers import caller_named
from mcpbridge.gateway.routing.names import uri_prefix
from mcpbridge.gateway.source_kinds import SOURCE_KINDS
from mcpbridge.tools.prompt import Prompt
from mcpbridge.tools.resource import Resource
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import Item, Toolset

_LISTED_ON_REQUEST: tuple[Kind, ...] = ("resources", "prompts")


class FileCheck:
    """Checks one config, or one client's file.

    Args:
        path: The file.
        client: The desktop client that starts its servers, if any.
        timeout: The seconds that each server gets, in place of its own.
        caller: Whom to reach a server as that takes values from its callers.
    """

    def __init__(self, path: Path, client: Client | None, timeout: float | None, caller: str | None = None) -> None:
        self._caller = caller
        self.path, self.client, self.timeout = path, client, timeout
        self.reports: list[Report] = []
        self.own = self._report(path.name)
        self._is_incomplete = False
        """Whether a server was left out, so that a name which matches nothing may be one of its own."""
        self._is_installed = client is None and any(installed_gateways(path))

    async def run(self) -> list[Report]:
        """A report for each server, local target and broken chain, and one for the file if it has a fault."""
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
        if self._caller is not None:
            caller_named(config, self._caller)
        for warning in config.warnings:
            if not any(f"{name} is not served: " in warning for name in config.broken):
                self.own.warn("config", warning)
        for warning in ignored_keys(config, is_a_clients=self.client is not None or config.is_clients_file):
            self.own.warn("config", warning)
        for note in gateway_notes(config) if self._is_installed else ():
            self.own.warn("client", note)
        for name in config.broken:
            self._report(name).fail("config", config.refused[name])
        locked = None
        try:
            locked = current_lock(config)
        except ConfigError as error:
            self.own.fail("lock", str(error))
        enabled = config.enabled
        allowances = check_auth(self.own, config)
        also: list[Kind] = [kind for kind in _LISTED_ON_REQUEST if any(each.get(kind) for each in allowances.values())]
        loaders = [(self._report(name), load) for name, load in _loaders(config, locked).items()]
        checks: list[Awaitable[list[Item]]] = [self._examine_in_process(loaders)]
        for name, entry in enabled.items():
            checks.append(self._examine_entry(self._report(name), entry, config, locked, also))
        local, *by_server = await gather(checks)
        items = [*local, *(item for each in by_server for item in each)]
        tools = {item.name: item for item in reversed(items) if isinstance(item, Tool)}
        middlewares = build_middlewares(config)
        check_audit_files(self.own, middlewares)
        await check_redis(self.own, config)
        is_whole = all(report.status != "broken" for report in self.reports if report is not self.own)
        if is_whole and not self._is_incomplete:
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
            report = self._report(name)
            (report.warn if self._is_incomplete else report.fail)("chain", problem)
        if self.client is None:
            require_content(config)

    async def _examine_in_process(self, loaders: list[tuple[Report, Callable[[], Toolset]]]) -> list[Item]:
        items = []
        for report, load in loaders:  # in turn, since they may import each other
            items += await examine_python(report, load, self.timeout or DEADLINE_SECONDS)
        return items

    async def _examine_entry(
        self, report: Report, entry: ServerEntry | ApiEntry, config: Config, locked: Servers | None, also: list[Kind]
    ) -> list[Item]:
        client = self.client if isinstance(entry, ServerEntry) else None  # no client starts an API
        if entry.on_demand and report.name not in (locked or {}):
            command = shlex.join(["mcpbridge", "lock", str(config.path)])
            report.fail("lock", f"It starts on demand, and no lock file lists its tools. Run `{command}`.")
        if (
            client is not None
            and not client.passes_variables
            and "${" in str(entry.model_dump(include={"args", "env"}))
        ):
            report.warn("config", f"{client.title} passes ${{NAME}} on as it is, and fills in no variable.")
        seconds = self.timeout or entry.connection_timeout
        started = entry.model_copy(update={"on_demand": False, "idle_timeout": None, "connection_timeout": seconds})
        try:
            toolset = build_server(report.name, started, config.base, None)
        except ValueError as error:
            report.fail("config", str(error))
            return []
        if toolset.is_per_caller and not choose_caller(report, toolset, config, self._caller):
            self._is_incomplete = True
            return []
        items = await examine_server(report, toolset, locked, client, also)
        if not self._is_installed:  # or else its clients' entries have a PATH, which has been checked
            check_path(report, toolset, client)
        if client is not None and "connection_timeout" not in entry.model_fields_set:
            patience = client.start_seconds
            if patience and (report.start_seconds or 0) > patience:
                report.warn("slow", f"{client.title} waits only {patience:g} s for it. Set startup_timeout_sec.")
        return items


def _loaders(config: Config, locked: Servers | None) -> dict[str, Callable[[], Toolset]]:
    """How to build each source that is not an MCP server, by its name."""
    loaders: dict[str, Callable[[], Toolset]] = {name: partial(build_local, name, config.base) for name in config.local}
    for kind, recipes in SOURCE_KINDS.items():
        if kind in config.other_sections:
            loaders.update((recipe.name, recipe.build) for recipe in recipes(config, locked, BuildOptions()))
    return loaders
