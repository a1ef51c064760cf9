"""A config file as a Toolset, for use in Python."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

from mcpbridge.chains.toolset import build_chains
from mcpbridge.config.models import Config
from mcpbridge.config.reader import read_config
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.serialization import from_dict
from mcpbridge.gateway.entries import build_local, build_servers
from mcpbridge.gateway.middleware import build_middlewares
from mcpbridge.gateway.routing.aggregate import AggregateToolset
from mcpbridge.gateway.routing.sources import Source, logger
from mcpbridge.gateway.routing.upstream import Upstream
from mcpbridge.invoker.composition import Guarded
from mcpbridge.invoker.middleware.base import ScopedMiddleware
from mcpbridge.tools.toolset import Toolset


class ConfigToolset(Toolset):
    """What `load_toolset` gives for a config file. It is saved as endpoints, and no longer needs the file."""

    def __init__(
        self,
        sources: Mapping[str, Toolset],
        pipelines: Json | None = None,
        middlewares: Sequence[ScopedMiddleware] = (),
    ) -> None:
        self.sources, self.pipelines, self.middlewares = dict(sources), dict(pipelines or {}), list(middlewares)
        self._aggregate = aggregate = AggregateToolset([Source(name, toolset) for name, toolset in sources.items()])
        aggregate.reserve(list(self.pipelines), aggregate.sources)
        self._own = [self._guarded(aggregate)]
        self._chains = build_chains(self.pipelines, self._own[0])
        self._own.append(self._guarded(self._chains))
        super().__init__(self._own)

    def _guarded(self, tools: Toolset) -> Toolset:
        return Guarded(tools, self.middlewares) if self.middlewares else tools

    async def _open(self) -> None:
        was_cold = self._is_cold()
        await super()._open()
        if was_cold:
            await self._chains.ensure_listed("tools")  # which tells of the chains that lack a tool
            self._aggregate.warn_of_unmatched(self.middlewares, self.pipelines)

    def __repr__(self) -> str:
        return f"ConfigToolset({self.sources!r})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # it stands for its connections

    def _to_data(self) -> Json:
        added = [member for member in self.members if not any(member is own for own in self._own)]
        return {
            # A list, since the order settles collisions and not every store keeps the order of keys.
            "sources": [{"name": name, "toolset": toolset.to_dict()} for name, toolset in self.sources.items()],
            "pipelines": self.pipelines,
            "middlewares": [each.to_dict() for each in self.middlewares],
            "added": [member.to_dict() for member in added],
        }

    @classmethod
    def _from_data(cls, data: Json) -> Self:
        def load(saved: Json) -> Any:
            return Upstream.from_dict(saved) if saved["type"] == "mcpbridge.MCPToolset" else from_dict(saved)

        sources = {each["name"]: load(each["toolset"]) for each in data.pop("sources")}
        middlewares, added = ([from_dict(each) for each in data.pop(key, ())] for key in ("middlewares", "added"))
        toolset = cls(sources, middlewares=middlewares, **data)
        toolset.members.extend(added)
        return toolset


def load_config(path: str | os.PathLike[str], **defaults: Any) -> ConfigToolset:
    config = read_for_use(path)
    local = {written: build_local(written, config.base) for written in config.local}
    servers, middlewares = build_servers(config, **defaults), build_middlewares(config)
    try:
        return ConfigToolset({**local, **servers}, config.pipelines, middlewares)
    except ConfigError as error:
        raise ConfigError(f"{config.path}: {error}") from None


def read_for_use(path: str | os.PathLike[str]) -> Config:
    config = read_config(path)
    for warning in config.warnings:
        logger.warning("%s: %s", config.path.name, warning)
    require_content(config)
    return config


def require_content(config: Config) -> None:
    """An empty list of servers is a choice. No list at all is the wrong file, or one that is half saved."""
    if not config.model_fields_set & {"servers", "local"}:
        hint = "".join(f" {warning}" for warning in config.warnings[:3])
        raise ConfigError(f'{config.path} has no "mcpServers" and no "local", so there is nothing to serve.{hint}')
