"""The one way from a config to objects, for `load_toolset` and for the gateway."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from mcpbridge.client.lock import Servers
from mcpbridge.config.models import Config
from mcpbridge.config.reader import read_config
from mcpbridge.core.callers import Audience
from mcpbridge.core.errors import ConfigError, describe
from mcpbridge.core.secrets.credentials import read_env_file
from mcpbridge.core.text import printable
from mcpbridge.gateway.entries import current_lock
from mcpbridge.gateway.middleware import build_middlewares, unmatched_globs
from mcpbridge.gateway.recipes import BuildOptions, Recipe
from mcpbridge.gateway.routing.aggregate import AggregateToolset
from mcpbridge.gateway.routing.sources import Source, logger
from mcpbridge.gateway.source_kinds import SOURCE_KINDS
from mcpbridge.invoker.messages import Middleware
from mcpbridge.tasks.options import TaskOptions
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import Toolset


@dataclass(frozen=True)
class Built:
    """A config as objects, none of which has been started for it."""

    config: Config = field(default_factory=Config)
    lock: Servers | None = None
    sources: Sequence[Source] = ()
    middlewares: Sequence[Middleware] = ()
    env_digests: Mapping[str, int] = field(default_factory=dict)
    """By entry, what changes with the values in its `envFile`."""

    def locked(self, name: str) -> object:
        """What the lock file says of that server. Equal values hold it to the same tools."""
        return None if self.lock is None else self.lock.get(name, {})


def build(config: Config, options: BuildOptions, before: Built | None = None) -> Built:
    """Import and construct all that `config` names. What is unchanged since `before` is kept, with its state.

    Raises:
        ConfigError: The config or its lock file cannot be used. Nothing that runs has been changed.
    """
    before = before or Built()
    _warn(config, [warning for warning in config.warnings if warning not in before.config.warnings])
    require_content(config)
    lock = current_lock(config)
    if lock is None and before.lock is not None:
        raise ConfigError(f"The lock file {config.lock_path} is gone. Restore it, or restart to serve without it.")

    sources: dict[str, Source] = {}
    built = Built(config, lock, env_digests=_env_digests(config, before))
    for recipes in SOURCE_KINDS.values():
        for recipe in recipes(config, lock, options):
            if recipe.name in sources:
                raise ConfigError(f"{config.path}: two sources are called {recipe.name!r}. Rename one.")
            sources[recipe.name] = _source(recipe, built, before)

    middlewares = []
    for new in build_middlewares(config):
        same = [old for old in before.middlewares if old == new]
        middlewares.append(same[0] if same else new)
    return Built(config, lock, list(sources.values()), middlewares, built.env_digests)


def _env_digests(config: Config, before: Built) -> dict[str, int]:
    digests = {}
    for name, entry in config.enabled.items():
        if entry.env_file is not None:
            try:
                digests[name] = hash(frozenset(read_env_file(entry.env_file).items()))
            except ConfigError as error:  # a server that starts says so itself
                digests[name] = before.env_digests.get(name, 0)
                if digests[name]:
                    logger.warning("[%s] %s It keeps the values that it has.", printable(name), printable(str(error)))
    return digests


def _source(recipe: Recipe, built: Built, before: Built) -> Source:
    old = next((each for each in before.sources if each.name == recipe.name), None)
    if old is not None and _still_holds(old, recipe, built, before):
        return old
    try:
        source = Source(recipe.name, recipe.build(), settings=recipe.settings)
    except ConfigError as error:
        is_running = old is not None and not old.broken
        if not recipe.may_fail or (is_running and recipe.replaces_only_if_good):
            raise
        return Source(recipe.name, Toolset(), starting=False, error=describe(error), broken=True)
    if old is not None and old.server is not None and source.server is not None:
        source.server.catalog.take_over(old.server.catalog)
    return source


def _still_holds(old: Source, recipe: Recipe, built: Built, before: Built) -> bool:
    if old.broken or old.settings != recipe.settings:
        return False
    if built.env_digests.get(old.name) != before.env_digests.get(old.name):
        return False
    if old.server is None or old.server.connection.live:
        return True
    return built.locked(old.name) == before.locked(old.name)  # only a running server can be held to a new lock


def read_for_use(path: str | os.PathLike[str]) -> Config:
    """A config that has something to serve, with its warnings logged."""
    config = read_config(path)
    _warn(config, config.warnings)
    require_content(config)
    return config


def require_content(config: Config) -> None:
    """An empty list of servers is a choice. No list at all is the wrong file, or one that is half saved."""
    has_sources = config.model_fields_set & {"servers", "local", "apis"}
    if not has_sources and not config.other_sections.keys() & SOURCE_KINDS.keys():
        hint = "".join(f" {warning}" for warning in config.warnings[:3])
        raise ConfigError(f'{config.path} has no "mcpServers" and no "local", so there is nothing to serve.{hint}')


def warn_of_unmatched(middlewares: Sequence[Middleware], sources: AggregateToolset, chains: Iterable[str]) -> None:
    """Only with every source up, since one that is not may have what a glob names."""
    if sources.all_are_up:
        names = [*chains, *(item.name for item in sources.loaded() if isinstance(item, Tool))]
        for warning in unmatched_globs(middlewares, names):
            logger.warning("%s", printable(warning))


def warn_of_unused_tasks(config: Config, audience: Audience) -> None:
    """The section is the server's to apply, and a program may have handed it only the tools."""
    if audience.lacks_task_options and TaskOptions.of(config.tasks) != TaskOptions():
        _warn(config, ["the section tasks is not applied. Give the ToolServer tasks=open_gateway(path).tasks."])


def _warn(config: Config, warnings: list[str]) -> None:
    for warning in warnings:
        logger.warning("%s: %s", config.path.name, warning)
