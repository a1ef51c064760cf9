"""A config's middleware: built by name."""

import os
from collections.abc import Collection, Iterator, Sequence

from mcpbridge.config.models import Config
from mcpbridge.config.variables import anchored
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.names import matches
from mcpbridge.core.secrets.credentials import expand
from mcpbridge.core.text import suggest
from mcpbridge.invoker.messages import Middleware
from mcpbridge.invoker.middleware import Approval, Audit, RateLimit, Retry, SizeCap, Timeout
from mcpbridge.invoker.middleware.base import ScopedMiddleware

_BY_NAME: dict[str, type[ScopedMiddleware]] = {
    "approval": Approval,
    "audit": Audit,
    "rate_limit": RateLimit,
    "retry": Retry,
    "size_cap": SizeCap,
    "timeout": Timeout,
}


def build_middlewares(config: Config) -> list[ScopedMiddleware]:
    """Raises ConfigError for an option that is out of range."""
    built = []
    for index, spec in enumerate(config.middleware):
        ((name, options),) = spec.model_dump(exclude_none=True).items()
        try:
            if "path" in options:
                options["path"] = expand(anchored(options["path"], config.base), os.environ)
            built.append(_BY_NAME[name](**options))
        except ConfigError as error:
            raise ConfigError(f"{config.path}: middleware[{index}]: {error}") from None
    return built


def unmatched_globs(middlewares: Sequence[Middleware], names: Collection[str]) -> Iterator[str]:
    """A warning for each glob that fits none of the served names: misspelled, it leaves a tool unguarded."""
    for index, middleware in enumerate(middlewares):
        timed = middleware.per_tool if isinstance(middleware, Timeout) else None
        for glob in (*(getattr(middleware, "tools", None) or ()), *(timed or ())):
            if not any(matches(name, [glob]) for name in names):
                yield f"middleware[{index}] has {glob!r}, which matches no tool.{suggest(glob, names)}"
