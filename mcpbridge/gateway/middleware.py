"""A config's middleware as objects: ours by name, and anyone's by its import path."""

import inspect
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Self

from mcpbridge.config.middleware import BUILT_IN, BuiltIn
from mcpbridge.config.models import Config
from mcpbridge.config.targets import parse_target
from mcpbridge.config.variables import anchored
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError, describe
from mcpbridge.core.names import matches
from mcpbridge.core.schema.sections import shown_key
from mcpbridge.core.secrets import settings
from mcpbridge.core.secrets.credentials import expand
from mcpbridge.core.serialization import Serializable, deserialize_callable, serialize_callable
from mcpbridge.core.text import suggest
from mcpbridge.gateway.python.imports import import_source
from mcpbridge.gateway.routing.upstream import Upstream
from mcpbridge.invoker.composition import compose
from mcpbridge.invoker.messages import CallNext, Middleware, ToolCall, ToolMessage
from mcpbridge.invoker.middleware.base import ScopedMiddleware
from mcpbridge.invoker.middleware.timeout import Timeout

_SHAPE = "`async def name(call, call_next)`"


class ImportedMiddleware(Serializable):
    """What a config's `use` names, with its options. It is compared and saved by those, with no variable filled in.

    Args:
        use: A class, which is called with the options. Or an async function, which gets them at each call.
        options: Keyword arguments, in which `${NAME}` stands for an environment variable.

    Raises:
        ConfigError: `use` is no middleware, it does not take these options, or a variable is not set.
    """

    def __init__(self, use: Callable[..., Any], options: Json | None = None) -> None:
        self.use = use
        self.options: Json = settings.adopted("", options or {})
        self.middleware = _with_options(use, settings.resolved("", self.options, os.environ))
        """The object that calls pass through."""

    async def __call__(self, call: ToolCall, call_next: CallNext) -> ToolMessage:
        return await self.middleware(call, call_next)

    @property
    def stands_for(self) -> list[Middleware]:
        return [self.middleware]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ImportedMiddleware) and (self.use, self.options) == (other.use, other.options)

    def __hash__(self) -> int:
        return id(self.use)

    def __repr__(self) -> str:
        return f"ImportedMiddleware({_name_of(self.use)}, {settings.shown('', self.options)})"

    def _to_data(self) -> Json:
        return {"use": serialize_callable(self.use), "options": settings.saved("", self.options)}

    @classmethod
    def _from_data(cls, data: Json) -> Self:
        return cls(deserialize_callable(data.pop("use")), **settings.restored(data))


class CurrentMiddleware:
    """Stands for the middleware of a config as it was last applied."""

    def __init__(self, current: Callable[[], Sequence[Middleware]]) -> None:
        self._current = current

    @property
    def stands_for(self) -> Sequence[Middleware]:
        return self._current()

    async def __call__(self, call: ToolCall, call_next: CallNext) -> ToolMessage:
        server = getattr(call.tool, "toolset", None)
        with server.held() if isinstance(server, Upstream) else nullcontext():
            return await compose(self._current(), call_next)(call)


def build_middlewares(config: Config) -> list[Middleware]:
    """The config's middleware, the outermost first. This imports what `use` names.

    Raises:
        ConfigError: One cannot be imported, or an option is wrong.
    """
    built: list[Middleware] = []
    for index, entry in enumerate(config.middleware):
        try:
            if entry.built_in is not None:
                built.append(_built_in(BUILT_IN[entry.built_in], entry.options, config.base))
            else:
                built.append(ImportedMiddleware(_imported(entry.use or "", config.base), entry.options))
        except ConfigError as error:
            raise ConfigError(f"{config.path}: middleware[{index}]: {error}") from error.__cause__
    return built


def unmatched_globs(middlewares: Sequence[Middleware], names: Collection[str]) -> Iterator[str]:
    """A warning for each glob that fits none of the served names: misspelled, it leaves a tool unguarded."""
    for index, middleware in enumerate(middlewares):
        for glob in _globs_of(middleware):
            if not any(matches(name, [glob]) for name in names):
                yield f"middleware[{index}] has {glob!r}, which matches no tool.{suggest(glob, names)}"


def _globs_of(middleware: Middleware) -> list[str]:
    if isinstance(middleware, ImportedMiddleware):
        middleware = middleware.middleware
    globs: list[str] = []
    if isinstance(middleware, ScopedMiddleware):
        globs += middleware.tools or ()
    if isinstance(middleware, Timeout):
        globs += middleware.per_tool
    return globs


def _built_in(built_in: BuiltIn, written: Json, base: Path) -> Middleware:
    options = dict(written)
    for name in options.keys() & built_in.path_options:
        options[name] = expand(anchored(options[name], base), os.environ)
    return built_in.cls(**options)


def _imported(use: str, base: Path) -> Any:
    try:
        target = parse_target(use)
    except ConfigError:
        target = None
    if target is None or target.name is None:
        raise ConfigError("use must be package.module:name or file.py:name.")
    module = import_source(base / target.path if target.kind == "file" else target.location)
    if not hasattr(module, target.name):
        raise ConfigError(f"{target.location} has nothing named {target.name!r}.{suggest(target.name, dir(module))}")
    return getattr(module, target.name)


def _with_options(use: Any, options: Json) -> Middleware:
    name = _name_of(use)
    if not _runs_async(use):
        raise ConfigError(f"{name} is no middleware. It must be {_SHAPE}, or a class with such a __call__ or handle.")
    if not isinstance(use, type):
        _check_options(use, options, ("call", "call_next"))
        return partial(use, **options)
    if issubclass(use, ScopedMiddleware) and not _overrides_handle(use):
        raise ConfigError(f"{name} must define `async def handle(self, call, call_next)`.")
    _check_options(use, options, ())
    try:
        middleware: Middleware = use(**options)
    except ConfigError:
        raise
    except (Exception, SystemExit) as error:
        raise ConfigError(f"{name} refused its options: {describe(error)}") from error
    return middleware


def _runs_async(use: Any) -> bool:
    if inspect.iscoroutinefunction(use):
        return True
    cls = use if isinstance(use, type) else type(use)
    return inspect.iscoroutinefunction(cls.__call__)


def _overrides_handle(cls: type[ScopedMiddleware]) -> bool:
    if cls.__call__ is not ScopedMiddleware.__call__:
        return True
    return cls.handle is not ScopedMiddleware.handle and inspect.iscoroutinefunction(cls.handle)


def _check_options(use: Callable[..., Any], options: Json, leading: tuple[str, ...]) -> None:
    """`leading` stands for the arguments that come before the options."""
    name, signature = _name_of(use), inspect.signature(use)
    try:
        taken = signature.bind_partial(*leading).arguments
    except TypeError:
        raise ConfigError(f"{name} is no middleware. It must be {_SHAPE}.") from None
    parameters = [each for each in signature.parameters.values() if each.name not in taken]
    named = [each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    known = [each.name for each in named]
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
    for key in options:
        if key in taken or (key not in known and not takes_any):
            hint = suggest(key, known) or f" Its options are: {', '.join(known) or 'none'}."
            raise ConfigError(f"{name} has no option {shown_key(key)!r}.{hint}")
    for each in named:
        if each.default is each.empty and each.name not in options:
            raise ConfigError(f"{name} needs the option {each.name!r}.")


def _name_of(use: object) -> str:
    return getattr(use, "__name__", None) or f"A {type(use).__name__}"
