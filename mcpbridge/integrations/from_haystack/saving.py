"""Haystack's objects in Haystack's own saved form."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

from mcpbridge.core.content import Json
from mcpbridge.core.errors import SerializationError, describe
from mcpbridge.core.serialization import allowed_modules, generate_qualified_class_name
from mcpbridge.integrations.from_haystack.internals import is_component, is_haystack, is_pipeline


def is_saved_by_haystack(cls: type) -> bool:
    """Whether `cls` is one of Haystack's pipelines, tools or toolsets, or a component of its kind."""
    registry = sys.modules["haystack"].component.registry if "haystack" in sys.modules else {}
    return cls in registry.values() or any(is_haystack(cls, name) for name in ("Pipeline", "Tool", "Toolset"))


def dump(target: Any) -> Json:
    """Haystack's own saved form. A pipeline's names no class, so it gets an envelope."""
    with _as_our_error(f"{type(target).__name__} cannot be saved"):
        if is_component(target):
            saved: Json = sys.modules["haystack.core.serialization"].component_to_dict(target, type(target).__name__)
            return saved
        saved = target.to_dict()
        return {"type": generate_qualified_class_name(type(target)), "data": saved} if is_pipeline(target) else saved


def load(cls: Any, saved: Json) -> Any:
    """The reverse of `dump`, with the modules that our caller allows added to Haystack's own list."""
    security = sys.modules["haystack.core.serialization_security"]
    saved = deepcopy(saved)  # Haystack loads in place
    with (
        _as_our_error(f"The saved {cls.__name__} cannot be loaded"),
        security._deserialization_context(allowed_modules()),
    ):
        if is_haystack(cls, "Pipeline"):
            return cls.from_dict(saved["data"])
        return sys.modules["haystack.core.serialization"].component_from_dict(cls, saved, cls.__name__)


@contextmanager
def _as_our_error(what: str) -> Iterator[None]:
    try:
        yield
    except SerializationError:
        raise
    except Exception as error:
        raise SerializationError(f"{what}: {describe(error)}") from error
