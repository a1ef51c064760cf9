"""Tools from a Python file or module."""

import sys
import traceback
from collections.abc import Callable
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from mcpbridge.core.errors import ConfigError, describe
from mcpbridge.core.text import shorten, suggest
from mcpbridge.tools.toolset import Item, Toolset, adopt

_OURS = Path(__file__).parents[1]


def import_source(source: Path | str) -> ModuleType:
    """Import a file, or a module by its name. Raises ConfigError."""
    return _run_import(source, lambda: _import_file(source) if isinstance(source, Path) else _import_module(source))


def load_python(source: Path | str, name: str | None = None) -> Toolset:
    """The public tools, toolsets, resources and prompts of a file or module, or just the one called `name`.

    Raises:
        ConfigError: It cannot be imported, or holds nothing to serve.
    """
    imported = set(sys.modules)
    module = import_source(source)
    try:
        return _tools_of(module, source, name)
    except Exception as error:
        if module.__name__ not in imported:
            sys.modules.pop(module.__name__, None)  # so that it is read again once it is mended
        if isinstance(error, ConfigError):
            raise
        raise ConfigError(f"Cannot read the tools of {source}: {describe(error)}{_users_line(error)}") from error


def _tools_of(module: ModuleType, source: Path | str, name: str | None) -> Toolset:
    public = getattr(module, "__all__", None) or [each for each in vars(module) if not each.startswith("_")]
    if name is not None:
        if not hasattr(module, name):
            offered = ", ".join(each for each in public if _adopted(getattr(module, each, None)) is not None)
            hint = suggest(name, public) or f" It has: {shorten(offered, 500) or 'no tools'}."
            raise ConfigError(f"{source} has nothing named {name!r}.{hint}")
        value = getattr(module, name)
        try:
            return Toolset(value if isinstance(value, list | tuple) else [value])
        except (TypeError, ValueError) as error:
            raise ConfigError(f"{source}:{name} cannot be served. {error}") from error
    for each in public:
        if not hasattr(module, each):
            raise ConfigError(
                f"{source}: __all__ names {each!r}, which it does not define.{suggest(each, vars(module))}"
            )
    # By id: one object may have several names, or be in a toolset of the same file too.
    values = {id(value): value for value in (getattr(module, each) for each in public)}
    found = {key: adopted for key, value in values.items() if (adopted := _adopted(value)) is not None}
    held = {id(member) for key, each in found.items() if isinstance(each, Toolset) for member in _held(values[key])}
    members = [each for key, each in found.items() if key not in held]
    if not members:
        raise ConfigError(
            f"{source} holds no tools. Decorate a function with @tool, from `from mcpbridge import tool`."
        )
    try:
        return Toolset(members)
    except ValueError as error:
        raise ConfigError(f"{source}: {error}") from error


def _adopted(value: Any) -> Item | Toolset | None:
    try:
        return adopt(value)
    except TypeError:
        return None


def _held(toolset: Any) -> list[Any]:
    """All that a toolset, ours or a framework's, has been given, at any depth."""
    direct = list(toolset.members) if isinstance(toolset, Toolset) else list(vars(toolset).get("tools", ()))
    return [*direct, *(deeper for each in direct if isinstance(each, Toolset) for deeper in _held(each))]


def _import_file(path: Path) -> ModuleType:
    path = path.resolve()
    if str(path.parent) not in sys.path:
        # Last, so that it finds its neighbours, and one called json.py or mcp.py breaks nothing.
        sys.path.append(str(path.parent))
    name = path.stem
    while (taken := _file_of(name)) not in (None, path):
        name += "_"
    if taken and name in sys.modules:
        return sys.modules[name]
    spec = spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _file_of(name: str) -> Path | None:
    """Which file has, or on import would get, that module name."""
    from importlib.machinery import PathFinder

    if name in sys.modules or name in sys.builtin_module_names:
        return Path(getattr(sys.modules.get(name), "__file__", None) or name).resolve()
    spec = PathFinder.find_spec(name)
    return Path(spec.origin).resolve() if spec and spec.origin else None


def _import_module(name: str) -> ModuleType:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    return import_module(name)


def _run_import(source: Path | str, load: Callable[[], ModuleType]) -> ModuleType:
    if isinstance(source, Path) and not source.is_file():
        neighbours = [each.name for each in source.parent.glob("*.py")]
        raise ConfigError(f"There is no file {source.absolute()}.{suggest(source.name, neighbours)}")
    try:
        return load()
    except (Exception, SystemExit) as error:
        missing = isinstance(error, ModuleNotFoundError)
        fix = f" Install it for the Python that runs mcpbridge: {sys.executable}" if missing else ""
        reason = f"SyntaxError: {error.msg}" if isinstance(error, SyntaxError) else describe(error)
        raise ConfigError(f"Cannot import {source}: {reason}{fix and '.'}{fix}{_users_line(error)}") from error


def _users_line(error: BaseException) -> str:
    if isinstance(error, SyntaxError):
        return f"\n  {error.filename}, line {error.lineno}: {(error.text or '').strip()}"
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith("<") and not Path(frame.filename).is_relative_to(_OURS)
    ]
    libraries = (sys.prefix, sys.base_prefix)
    own = [
        frame
        for frame in frames
        if not any(Path(frame.filename).is_relative_to(Path(each, "lib")) for each in libraries)
    ]
    return "".join(f"\n  {frame.filename}, line {frame.lineno}: {frame.line}" for frame in own[-1:])
