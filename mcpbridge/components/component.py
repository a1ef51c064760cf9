"""Declaring a class with a typed `run` as a component."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
INPUT_TYPES = "__mcpbridge_input_types__"
OUTPUT_TYPES = "__mcpbridge_output_types__"


class _Component:
    """Marks a class as a component, and declares inputs and outputs that its `run` does not show.

    Args:
        cls: A class with a `run` method.

    Raises:
        TypeError: It has none.
    """

    def __call__(self, cls: type[T]) -> type[T]:
        """Mark a class as a component. This only checks it: any instance with a typed `run` will do."""
        if not callable(getattr(cls, "run", None)):
            raise TypeError(f"{cls.__name__} cannot be a component: it has no run method.")
        return cls

    def output_types(self, /, **types: Any) -> Callable[[T], T]:
        """Decorate `run` with the keys and the `types` of the dict that it returns, as in `output_types(total=int)`."""

        def declare(run: T) -> T:
            setattr(run, OUTPUT_TYPES, types)
            return run

        return declare

    def set_output_types(self, instance: Any, /, **types: Any) -> None:
        """Declare the output `types` of one `instance`, as `output_types` does for a class."""
        vars(instance)[OUTPUT_TYPES] = types

    def set_input_types(self, instance: Any, /, **types: Any) -> None:
        """Declare the names and `types` of the required inputs of one `instance`, whose `run` takes `**kwargs`."""
        vars(instance).setdefault(INPUT_TYPES, {})
        for name, annotation in types.items():
            self.set_input_type(instance, name, annotation)

    def set_input_type(self, instance: Any, name: str, type: Any, default: Any = inspect.Parameter.empty) -> None:
        """Declare one input of a component whose `run` takes `**kwargs`.

        Args:
            instance: The component.
            name: The input's name.
            type: Its type. `Annotated[T, "text"]` describes it too.
            default: Its default. Without one, the input is required.
        """
        if not any(each.kind is each.VAR_KEYWORD for each in inspect.signature(instance.run).parameters.values()):
            raise ValueError(f"{instance.__class__.__name__}.run cannot receive {name!r}: give it **kwargs.")
        vars(instance).setdefault(INPUT_TYPES, {})[name] = (type, default)


component = _Component()
