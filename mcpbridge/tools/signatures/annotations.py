"""Reading annotations: postponed ones, unions, and the notes in `Annotated`."""

import inspect
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from types import FrameType, SimpleNamespace, UnionType
from typing import Annotated, Any, Optional, Union, get_args, get_origin, get_type_hints

from mcpbridge.core.context import Context
from mcpbridge.core.state import FromState, State

Names = dict[str, Any]
_ARRAYS = (list, tuple, set, frozenset, Sequence, Collection, Iterable)
_OURS = {"Context": Context, "State": State}  # often imported under TYPE_CHECKING only


def innermost(function: Any) -> Any:
    """The function behind partials, decorators and callable objects."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return innermost(function.func)
    if not inspect.isroutine(function) and not isinstance(function, type) and callable(function):
        return inspect.unwrap(function.__call__)
    return function


def streams(function: Any) -> bool:
    function = innermost(function)
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def local_names(function: Any) -> Names:
    """What a function's annotations can name besides its module's globals.

    For a function defined inside another, that is the other's variables, as long as it is still running.
    """
    function = innermost(function)
    names: Names = {}
    qualified = getattr(function, "__qualname__", "")
    frame: FrameType | None = sys._getframe() if "<locals>" in qualified else None
    while frame is not None:
        encloses = qualified.startswith(f"{frame.f_code.co_qualname}.<locals>.")
        if encloses and frame.f_globals.get("__name__") == function.__module__:
            names = {**frame.f_locals, **names}
        frame = frame.f_back
    for index, cell in enumerate(getattr(function, "__closure__", None) or ()):
        with suppress(ValueError):  # not bound yet
            names[function.__code__.co_freevars[index]] = cell.cell_contents
    if inspect.ismethod(function):
        for owner in reversed(type(function.__self__).__mro__):
            names |= {name: value for name, value in vars(owner).items() if isinstance(value, type)}
    return names


def only_types(names: Names) -> Names:
    return {name: value for name, value in names.items() if isinstance(value, type) or get_origin(value) is not None}


def resolved(annotation: Any, function: Any, nearby: Names) -> Any:
    """Evaluate one postponed annotation. One that names something unknown stays text, and spoils no other."""
    if isinstance(annotation, type) and not get_args(annotation):
        return annotation
    function = innermost(function)
    scope = getattr(function, "__globals__", None) or vars(sys.modules.get(function.__module__, inspect))
    fallback = {name: cls for name, cls in _OURS.items() if name not in scope}
    try:
        holder = SimpleNamespace(__annotations__={"it": annotation})
        return get_type_hints(holder, scope, fallback | nearby, include_extras=True)["it"]
    except (NameError, AttributeError, TypeError, SyntaxError):
        return annotation if isinstance(annotation, str) else repr(annotation)


def union_members(annotation: Any) -> list[Any]:
    """The types that an annotation allows, with `Annotated` and unions taken apart."""
    origin = get_origin(annotation)
    if origin is Annotated:
        return union_members(get_args(annotation)[0])
    if origin in (Union, UnionType):
        return [member for choice in get_args(annotation) for member in union_members(choice)]
    return [annotation]


def extras_of(annotation: Any) -> list[Any]:
    """What `Annotated` adds to a type, also where that is optional or has a `type` alias."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return [*extras_of(arguments[0]), *arguments[1:]]
    if origin in (Union, UnionType):
        return [extra for member in arguments for extra in extras_of(member)]
    if type(annotation).__name__ == "TypeAliasType":
        return extras_of(annotation.__value__)
    return []


def is_callback(annotation: Any) -> bool:
    """Whether it allows only functions, or lists or mappings of them, besides None."""

    def is_function(member: Any) -> bool:
        cls, arguments = get_origin(member) or member, get_args(member)
        if cls in (*_ARRAYS, dict, Mapping):
            return any(map(is_callback, arguments))
        is_protocol = isinstance(cls, type) and getattr(cls, "_is_protocol", False)
        return cls is Callable or (is_protocol and "__call__" in vars(cls))

    members = [member for member in union_members(annotation) if member is not type(None)]
    return bool(members) and all(map(is_function, members))


def is_array(annotation: Any) -> bool:
    """Whether it allows a list or the like, and no text."""
    classes = [get_origin(member) or member for member in union_members(annotation)]
    return str not in classes and any(cls in _ARRAYS for cls in classes)


def state_key_of(annotation: Any) -> str | None:
    """The key in `Annotated[T, FromState(key)]`, also where that is optional."""
    for extra in extras_of(annotation):
        if extra is FromState:
            raise ValueError('FromState needs its key: write Annotated[Pool, FromState("pool")].')
        if isinstance(extra, FromState):
            return extra.key
    return None


def or_none(annotation: Any) -> Any:
    """The type that is meant by `x: str = None`."""
    if isinstance(annotation, str) or any(each in (Any, None, type(None)) for each in union_members(annotation)):
        return annotation
    if get_origin(annotation) is Annotated:
        inner, *extras = get_args(annotation)
        return Annotated[(or_none(inner), *extras)]
    return Optional[annotation]  # noqa: UP045 - not every annotation has `|`


def note_of(annotation: Any) -> str | None:
    """The text in `Annotated[T, "text"]`, also where that is optional."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return next((extra for extra in arguments[1:] if isinstance(extra, str)), None)
    inner = [each for each in arguments if each is not type(None)]
    wraps = origin in (Union, UnionType) or getattr(origin, "_name", None) in ("Required", "NotRequired")
    return note_of(inner[0]) if wraps and len(inner) == 1 else None
