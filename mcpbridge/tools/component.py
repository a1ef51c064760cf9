"""Declaring a class with a typed `run` as a component."""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
OUTPUT_TYPES = "__mcpbridge_output_types__"


class _Component:
    def __call__(self, cls: type[T]) -> type[T]:
        """Mark a class as a component. This only checks it: any instance with a typed `run` will do."""
        if not callable(getattr(cls, "run", None)):
            raise TypeError(f"{cls.__name__} cannot be a component: it has no run method.")
        return cls

    def output_types(self, /, **types: Any) -> Callable[[T], T]:
        """Declare the keys, and their types, of the dict that `run` returns."""

        def declare(run: T) -> T:
            setattr(run, OUTPUT_TYPES, types)
            return run

        return declare


component = _Component()
