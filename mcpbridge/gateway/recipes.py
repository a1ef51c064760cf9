"""What a kind of source is given, and what it gives back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from mcpbridge.client.lock import Servers
from mcpbridge.config.models import Config
from mcpbridge.tools.toolset import Toolset


@dataclass(frozen=True)
class BuildOptions:
    """What whoever uses a config adds to it."""

    defaults: Mapping[str, Any] = field(default_factory=dict)
    """`MCPToolset`'s options, for each server that does not set them itself."""
    env: Mapping[str, str] = field(default_factory=dict)
    """More variables for each program that is started."""
    must_stay_up: bool = False
    """Whether a file that does not import costs only itself, as in a gateway."""
    code_version: object = frozenset()
    """Differs once the user's Python files have been imported again."""


@dataclass(frozen=True)
class Recipe:
    """How to build one source."""

    name: str
    settings: object
    """All that the source depends on. A reload keeps the running one if these are equal."""
    build: Callable[[], Toolset]
    """Connects to nothing. Raises ConfigError."""
    may_fail: bool = False
    """Whether the rest of the config is served even if `build` fails."""
    replaces_only_if_good: bool = False
    """Whether a failure of `build` instead refuses the reload, where a source of this name is running."""


SourceKind = Callable[[Config, Servers | None, BuildOptions], list[Recipe]]
"""From a config and its lock file, a recipe for each source of one kind."""
