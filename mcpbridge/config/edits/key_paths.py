"""Plain data at a path of keys."""

from collections.abc import Sequence
from typing import Any


def nested(path: Sequence[str], value: Any) -> Any:
    """`value` inside one mapping for each key of `path`."""
    for key in reversed(path):
        value = {key: value}
    return value


def with_value(data: Any, path: Sequence[str], value: Any) -> Any:
    """A copy of `data` that has `value` at `path`."""
    if not path:
        return value
    data = data or {}
    return {**data, path[0]: with_value(data.get(path[0]), path[1:], value)}


def has_value(data: Any, path: Sequence[str]) -> bool:
    """Whether `data` has each key of `path` in turn."""
    for key in path:
        if not isinstance(data, dict) or key not in data:
            return False
        data = data[key]
    return True
