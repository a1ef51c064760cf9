"""Importing a user's Python file or module, with errors that point at the user's own line."""

import ast
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from mcpbridge.core.errors import ConfigError, describe
from mcpbridge.core.text import suggest

OUR_FOLDER = Path(__file__).parents[2]
failed_files: set[Path] = set()
"""The files that a failed import has run or looked for. Python keeps no module for them, but a watch must."""


def import_source(source: Path | str) -> ModuleType:
    """Import a file, or a module by its name. Raises ConfigError."""
    return _run_import(source, lambda: _import_file(source) if isinstance(source, Path) else _import_module(source))


@contextmanager
def imported(source: Path | str | ModuleType) -> Iterator[ModuleType]:
    """A module that turns out to be of no use is forgotten, so that it is read again once it is mended."""
    before = set(sys.modules)
    module = source if isinstance(source, ModuleType) else import_source(source)
    try:
        yield module
    except Exception:
        if module.__name__ not in before and module is not source:
            sys.modules.pop(module.__name__, None)
            if file := getattr(module, "__file__", None):
                failed_files.add(Path(file))
        raise


def package_of(path: Path) -> Path | None:
    """For a file with relative imports, the folder of its outermost package."""
    tree = ast.parse(path.read_bytes(), str(path))
    levels = max(_needed_levels(tree), default=0)
    return _outermost_package(path, levels) if levels else None


def _needed_levels(node: ast.AST) -> Iterator[int]:
    """How far up its imports reach, less those for a type checker and those that fall back on a plain import."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.ImportFrom):
        yield node.level
    elif isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
        children = [*node.orelse]
    elif isinstance(node, ast.Try) and any(map(_imports_instead, node.handlers)):
        children = [each for each in children if each not in node.body]
    for child in children:
        if not isinstance(child, ast.expr):
            yield from _needed_levels(child)


def _imports_instead(handler: ast.ExceptHandler) -> bool:
    return any(isinstance(each, ast.Import | ast.ImportFrom) for each in handler.body)


def _outermost_package(path: Path, levels: int = 0) -> Path | None:
    """The first `levels` folders need no __init__.py."""
    outermost = None
    for level, folder in enumerate(path.parents[:-1]):
        if level >= levels and not (folder / "__init__.py").is_file():
            break
        outermost = folder
    return outermost


def _import_file(path: Path) -> ModuleType:
    """A file keeps its own name, by which its functions are saved, unless it needs its package."""
    path = path.resolve()
    _make_importable(path.parent)
    package = package_of(path)
    if outermost := package or _outermost_package(path):
        _make_importable(outermost.parent)
    if package is None:
        return _import_as(path.stem, path)
    parts = path.relative_to(package).with_suffix("").parts
    return import_module(".".join([_import_package(package).__name__, *parts]).removesuffix(".__init__"))


def _make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # last, so that a neighbour called json.py or mcp.py breaks nothing


def _import_package(folder: Path) -> ModuleType:
    name = folder.name.replace(".", "_")
    if (folder / "__init__.py").is_file():
        return _import_as(name, folder / "__init__.py")
    while str(folder) not in getattr(sys.modules.get(name), "__path__", ()):
        if _file_of(name) is None:
            spec = ModuleSpec(name, None)
            spec.submodule_search_locations = [str(folder)]
            sys.modules[name] = module_from_spec(spec)
        else:
            name += "_"
    return sys.modules[name]


def _import_as(name: str, path: Path) -> ModuleType:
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
    if name in sys.modules or name in sys.builtin_module_names:
        return Path(getattr(sys.modules.get(name), "__file__", None) or name).resolve()
    spec = PathFinder.find_spec(name)
    return Path(spec.origin).resolve() if spec and spec.origin else None


def _import_module(name: str) -> ModuleType:
    _make_importable(Path.cwd())
    return import_module(name)


def _run_import(source: Path | str, load: Callable[[], ModuleType]) -> ModuleType:
    if isinstance(source, Path) and not source.is_file():
        failed_files.add(source.absolute())
        neighbours = [each.name for each in source.parent.glob("*.py")]
        raise ConfigError(f"There is no file {source.absolute()}.{suggest(source.name, neighbours)}")
    try:
        return load()
    except (Exception, SystemExit) as error:
        files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
        if isinstance(error, SyntaxError):
            files.append(error.filename or "")
        failed_files.update(Path(file) for file in files if file.endswith(".py"))
        missing = isinstance(error, ModuleNotFoundError)
        fix = f" Install it for the Python that runs mcpbridge: {sys.executable}" if missing else ""
        reason = f"SyntaxError: {error.msg}" if isinstance(error, SyntaxError) else describe(error)
        raise ConfigError(f"Cannot import {source}: {reason}{fix and '.'}{fix}{users_line(error)}") from error


def users_line(error: BaseException) -> str:
    if isinstance(error, SyntaxError):
        return f"\n  {error.filename}, line {error.lineno}: {(error.text or '').strip()}"
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith("<") and not Path(frame.filename).is_relative_to(OUR_FOLDER)
    ]
    libraries = (sys.prefix, sys.base_prefix)
    own = [
        frame
        for frame in frames
        if not any(Path(frame.filename).is_relative_to(Path(each, "lib")) for each in libraries)
    ]
    return "".join(f"\n  {frame.filename}, line {frame.lineno}: {frame.line}" for frame in own[-1:])
