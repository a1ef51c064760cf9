"""A config file as a Toolset, for use in Python."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

from mcpbridge.chains.toolset import build_chains
from mcpbridge.config.models import Config
from mcpbridge.config.reader import read_config
from mcpbridge.core.callers import Audience, Kind
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError, MCPToolNotFoundError
from mcpbridge.core.serialization import from_dict
from mcpbridge.core.text import shorten
from mcpbridge.gateway.building import Built, build, warn_of_unmatched, warn_of_unused_tasks
from mcpbridge.gateway.recipes import BuildOptions
from mcpbridge.gateway.routing.api_upstream import ApiUpstream
from mcpbridge.gateway.routing.callers import PerCallerAggregate
from mcpbridge.gateway.routing.known_callers import serve_one_user
from mcpbridge.gateway.routing.sources import Source
from mcpbridge.gateway.routing.upstream import Upstream
from mcpbridge.invoker.bound import MiddlewareToolset
from mcpbridge.invoker.invoker import dump_middleware, load_middleware
from mcpbridge.invoker.messages import Middleware
from mcpbridge.tools.toolset import Toolset

_UPSTREAMS: dict[str, type[Upstream]] = {"mcpbridge.MCPToolset": Upstream, "mcpbridge.OpenAPIToolset": ApiUpstream}


class ConfigToolset(Toolset):
    """What `load_toolset` gives for a config file. It is saved as endpoints, and no longer needs the file."""

    def __init__(
        self,
        sources: Mapping[str, Toolset],
        pipelines: Json | None = None,
        middlewares: Sequence[Middleware] = (),
    ) -> None:
        self.sources, self.pipelines, self.middlewares = dict(sources), dict(pipelines or {}), list(middlewares)
        self._aggregate = aggregate = PerCallerAggregate([Source(name, toolset) for name, toolset in sources.items()])
        aggregate.reserve(list(self.pipelines), aggregate.sources)
        self._own = [self._with_middleware(aggregate)]
        self._chains = build_chains(self.pipelines, self._own[0])
        self._own.append(self._with_middleware(self._chains))
        self._is_whole = True
        self._read_from: Config | None = None
        super().__init__(self._own)

    def _with_middleware(self, tools: Toolset) -> Toolset:
        return MiddlewareToolset(tools, self.middlewares) if self.middlewares else tools

    def serve_to(self, audience: Audience) -> None:
        if self._read_from is not None:
            warn_of_unused_tasks(self._read_from, audience)
        super().serve_to(audience)

    async def _open(self) -> None:
        was_cold = self.is_cold()
        await super()._open()
        if was_cold and not self._is_copy:
            await self._chains.ensure_listed("tools")  # which tells of the chains that lack a tool
            if self._is_whole:
                warn_of_unmatched(self.middlewares, self._aggregate, self.pipelines)

    def narrowed_to(self, kind: Kind, name: str) -> "ConfigToolset":
        """A toolset with just the sources that the tool, resource or prompt of that name could need.

        Raises:
            MCPToolNotFoundError: No source could have the name.
        """
        chains = self._chains.reached_from([name]) if kind == "tools" else {}
        names = [tool for plan in chains.values() for tool in plan.tools if tool not in chains] if chains else [name]
        needed = self._aggregate.needed_for(kind, names)
        if not needed and not chains:
            prefixes = [source.prefix for source in self._aggregate.sources]
            hint = f" Names here start with a server's prefix: {', '.join(prefixes)}." if prefixes else ""
            raise MCPToolNotFoundError(f"There is no {kind.removesuffix('s')} named {shorten(name)!r}.{hint}")
        pipelines = {each: spec for each, spec in self.pipelines.items() if each in chains}
        narrowed = ConfigToolset({source.name: source.toolset for source in needed}, pipelines, self.middlewares)
        narrowed._is_whole = False
        return narrowed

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
            "middlewares": [dump_middleware(each) for each in self.middlewares],
            "added": [member.to_dict() for member in added],
        }

    @classmethod
    def _from_data(cls, data: Json) -> Self:
        def load(saved: Json) -> Any:
            upstream = _UPSTREAMS.get(saved["type"])
            return from_dict(saved) if upstream is None else upstream.from_dict(saved)

        sources = {each["name"]: load(each["toolset"]) for each in data.pop("sources")}
        middlewares = [load_middleware(each) for each in data.pop("middlewares", ())]
        added = [from_dict(each) for each in data.pop("added", ())]
        toolset = cls(sources, middlewares=middlewares, **data)
        toolset.members.extend(added)
        return toolset


def load_config(path: str | os.PathLike[str], **defaults: Any) -> ConfigToolset:
    return _as_toolset(build(read_config(path), BuildOptions(defaults)))


def load_for_one_user(
    path: str | os.PathLike[str], caller: str | None, *, only_lists: bool, **defaults: Any
) -> tuple[ConfigToolset, dict[str, str]]:
    """For a command. Also returns whom each server is reached as; see `serve_one_user`."""
    built = build(read_config(path), BuildOptions(defaults))
    reached_as = serve_one_user([each.toolset for each in built.sources], built.config, caller, only_lists=only_lists)
    return _as_toolset(built), reached_as


def _as_toolset(built: Built) -> ConfigToolset:
    for source in built.sources:
        source.report()  # of those that could not be built
    sources = {source.name: source.toolset for source in built.sources if not source.broken}
    try:
        toolset = ConfigToolset(sources, built.config.pipelines, built.middlewares)
    except ConfigError as error:
        raise ConfigError(f"{built.config.path}: {error}") from None
    toolset._read_from = built.config
    return toolset
