"""Saving objects as plain JSON, and loading them without importing code that the caller has not allowed."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from importlib import import_module
from typing import Any, Self

from mcpbridge.core.adapters import adapter_for
from mcpbridge.core.content import Json
from mcpbridge.core.errors import SerializationError, describe
from mcpbridge.core.exports import EXPORTS, load_export

FORMAT_VERSION = 1
_allowed: ContextVar[tuple[str, ...]] = ContextVar("allowed_modules", default=())


class Serializable:
    """Saved as `{"type", "version", "data"}`. A subclass says what its data is; by default that is its arguments."""

    def to_dict(self) -> Json:
        """This object as plain JSON, which holds no secret.

        Raises:
            SerializationError: It holds a literal credential, or code that has no import path.
        """
        return {"type": generate_qualified_class_name(type(self)), "version": FORMAT_VERSION, "data": self._to_data()}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], *, allowed_modules: Iterable[str] = ()) -> Self:
        """Rebuild what `to_dict` saved. Nothing connects or starts.

        Args:
            data: What `to_dict` gave.
            allowed_modules: The modules and packages whose code may be imported, besides our public classes.

        Raises:
            SerializationError: The data is malformed, is newer than this release, or names code outside
                `allowed_modules`.
        """
        name = _type_name(data)
        with allowing(allowed_modules):
            if name not in (generate_qualified_class_name(base) for base in cls.__mro__):
                loaded = from_dict(data)
                adapted = adapter_for(type(loaded)).as_tool_or_toolset(loaded)
                loaded = loaded if adapted is None else adapted
                if not isinstance(loaded, cls):
                    raise SerializationError(f"The saved data holds a {name}, not a {cls.__name__}.")
                return loaded
            _check_envelope(name, data)
            with _loading(name):
                return cls._from_data(dict(data["data"]))

    def saves_itself(self, base: "type[Serializable]") -> bool:
        """Whether this subclass of `base` has its own idea of its saved form."""
        return type(self).to_dict is not base.to_dict or type(self)._to_data is not base._to_data

    def _to_data(self) -> Json:
        raise NotImplementedError

    @classmethod
    def _from_data(cls, data: Json) -> Self:
        return cls(**data)


def from_dict(data: Mapping[str, Any], *, allowed_modules: Iterable[str] = ()) -> Any:
    """Rebuild any saved object. Nothing connects or starts.

    Args:
        data: What its `to_dict` gave.
        allowed_modules: The modules and packages whose code may be imported, besides our public classes.

    Raises:
        SerializationError: The data is malformed, is newer than this release, or names code that is not allowed.
    """
    name = _type_name(data)
    with allowing(allowed_modules):
        cls = import_allowed(name)
        if not (isinstance(cls, type) and hasattr(cls, "from_dict")):
            raise SerializationError(f"{name} is not a class with a from_dict method.")
        if adapter_for(cls).saves(cls):  # the library has an allow-list of its own, which must learn of ours
            return adapter_for(cls).load(cls, dict(data))
        with _loading(name):
            return cls.from_dict(data)


def generate_qualified_class_name(cls: type) -> str:
    """The name that `cls` is saved under. Ours get the short public one, which survives moving a file."""
    home = EXPORTS.get(cls.__name__)
    if home is not None and f"{cls.__module__}.".startswith(f"{home}."):
        return f"mcpbridge.{cls.__name__}"
    return f"{cls.__module__}.{cls.__qualname__}"


@contextmanager
def allowing(modules: Iterable[str]) -> Iterator[None]:
    """Allow more modules for every load inside the block, however deeply nested."""
    more = [modules] if isinstance(modules, str) else modules
    token = _allowed.set((*_allowed.get(), *(module.removesuffix(".*") for module in more)))
    try:
        yield
    finally:
        _allowed.reset(token)


def allowed_modules() -> tuple[str, ...]:
    return _allowed.get()


def import_allowed(path: str) -> Any:
    """The object at a dotted path, if it is a public class of ours or is defined in an allowed module."""
    package, _, name = path.partition(".")
    if package == "mcpbridge" and name in EXPORTS and name[0].isupper():
        return load_export(name)
    module_name = path.rpartition(".")[0]
    _require_allowed(module_name, path)
    attributes = [path.rpartition(".")[2]]
    try:
        while True:
            try:
                found = reduce(getattr, attributes, import_module(module_name))
                break
            except ModuleNotFoundError as error:
                if not f"{module_name}.".startswith(f"{error.name}.") or "." not in module_name:
                    raise
                module_name, _, class_name = module_name.rpartition(".")
                attributes.insert(0, class_name)
    except Exception as error:
        raise SerializationError(f"Cannot import {path}: {describe(error)}") from error
    # An allowed module's own imports, such as `os.system`, are not thereby allowed.
    _require_allowed(str(getattr(_unwrapped(found), "__module__", None)), path)
    return found


def serialize_callable(function: Callable[..., Any]) -> str:
    """The import path of a function. One that was decorated, as by `@tool`, has its decorated object's path."""
    module, name = getattr(function, "__module__", None), getattr(function, "__qualname__", "")
    found = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module or ""))
    if function not in (found, _unwrapped(found)):
        what = "A lambda" if name.endswith("<lambda>") else f"The {type(function).__name__} {name}".rstrip()
        raise SerializationError(
            f"{what} cannot be saved: only what a `def` at the top level of a module defines has an import path. "
            "A tool with settings can be a ComponentTool."
        )
    return f"{module}.{name}"


def deserialize_callable(path: str) -> Callable[..., Any]:
    if not isinstance(path, str):
        raise SerializationError(f"A function is saved as its import path, not as {type(path).__name__}.")
    _require_allowed(path.rpartition(".")[0], path)  # our classes load freely as types, never as a tool's function
    function: Callable[..., Any] = _unwrapped(import_allowed(path))
    if not callable(function):
        raise SerializationError(f"{path} is not callable.")
    return function


def dump_optional(function: Callable[..., Any] | None) -> str | None:
    return None if function is None else serialize_callable(function)


def load_optional(path: str | None) -> Callable[..., Any] | None:
    return None if path is None else deserialize_callable(path)


def _unwrapped(found: Any) -> Any:
    if isinstance(found, type) or not hasattr(found, "to_dict"):
        return found
    return getattr(found, "function", None) or getattr(found, "async_function", None) or found


def _require_allowed(module: str, path: str) -> None:
    if not any(f"{module}.".startswith(f"{allowed}.") for allowed in _allowed.get()):
        raise SerializationError(
            f"The saved data names {path}, from the module {module!r}, which is not allowed. "
            f"If you trust the data, pass allowed_modules=[{module!r}]."
        )


def _type_name(data: Any) -> str:
    if not isinstance(data, Mapping) or not isinstance(data.get("type"), str):
        raise SerializationError('Saved data must be a mapping with a "type", as to_dict returns it.')
    return str(data["type"])


def _check_envelope(name: str, data: Mapping[str, Any]) -> None:
    version = data.get("version", FORMAT_VERSION)
    if type(version) is not int or not 1 <= version <= FORMAT_VERSION:
        raise SerializationError(
            f"This {name} has format version {version!r}; this release reads up to {FORMAT_VERSION}. Upgrade mcpbridge."
        )
    if unknown := set(data) - {"type", "version", "data"}:
        raise SerializationError(f"The saved {name} has an unknown key: {', '.join(sorted(map(repr, unknown)))}.")
    if not isinstance(data.get("data"), Mapping):
        raise SerializationError(f'The saved {name} has no "data" mapping.')


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except SerializationError:
        raise
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise SerializationError(f"The saved {name} cannot be loaded: {describe(error)}") from error
