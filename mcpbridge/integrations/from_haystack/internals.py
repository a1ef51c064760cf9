"""Recognizing Haystack's objects by their shape, without importing Haystack.

Where one of its functions is needed, an object of Haystack's is in hand, so its modules are loaded already.
"""

from typing import Any

from mcpbridge.core.content import Json


def is_haystack(cls: Any, name: str) -> bool:
    """Whether `cls` is, or derives from, Haystack's class of that name."""
    return any(base.__name__ == name and is_from_haystack(base) for base in getattr(cls, "__mro__", ()))


def is_from_haystack(cls: type) -> bool:
    return cls.__module__.startswith("haystack.")


def is_component(candidate: Any) -> bool:
    return hasattr(candidate, "__haystack_input__")


def is_pipeline(candidate: Any) -> bool:
    return is_haystack(type(candidate), "Pipeline")


def is_in_pipeline(component: Any) -> bool:
    return getattr(component, "__haystack_added_to_pipeline__", None) is not None


def input_sockets(component: Any) -> Json:
    return dict(component.__haystack_input__._sockets_dict)


def output_sockets(component: Any) -> Json:
    return dict(component.__haystack_output__._sockets_dict)


def is_variadic(socket: Any) -> bool:
    """Whether `run` takes a list of the socket's type, with an item for each sender."""
    return bool(socket.is_variadic and socket.wrap_input_in_list)


def wrapped_component(tool: Any) -> Any:
    """The component behind a Haystack ComponentTool or PipelineTool, else None."""
    return tool._component if is_haystack(type(tool), "ComponentTool") else None


def living_parts(target: Any) -> list[Any]:
    """What to warm up and close for `target`. Haystack's wrappers would pass on both variants, so twice in all."""
    cls = type(target)
    if not all(is_from_haystack(getattr(cls, method, cls)) for method in ("warm_up", "close")):
        return [target]
    if is_pipeline(target):
        return [part for _, component in target.walk() for part in living_parts(component)]
    if is_haystack(cls, "_SuperComponent"):
        return living_parts(target.pipeline)
    return living_parts(wrapped_component(target)) if is_haystack(cls, "ComponentTool") else [target]
