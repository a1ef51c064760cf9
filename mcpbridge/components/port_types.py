"""The types of components' inputs and outputs. Each is a Python annotation or, for a remote tool, a JSON Schema."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import is_dataclass
from functools import reduce
from operator import or_
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel

from mcpbridge.core.adapters import adapter_for
from mcpbridge.core.content import Json
from mcpbridge.tools.signatures.annotations import Names, union_members
from mcpbridge.tools.signatures.signature import EMPTY
from mcpbridge.tools.signatures.type_schemas import NO_SCHEMA, schema_of
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import Toolset

NOTHING: Any = object()
_CONTAINERS = (list, tuple, dict, set, frozenset, Sequence, Mapping, Collection, Iterable)


def convertible(annotation: Any, *, for_model: bool = False) -> Any:
    """`annotation` with stand-ins for other libraries' data classes.

    With `for_model`, it also loses what only a program can give, such as callables, and may come to `NOTHING`.
    """
    origin, arguments = get_origin(annotation), get_args(annotation)
    if for_model and _is_code(origin or annotation):
        return NOTHING
    if origin is Annotated:
        inner = convertible(arguments[0], for_model=for_model)
        return inner if inner is NOTHING else Annotated[(inner, *arguments[1:])]
    if origin not in (Union, UnionType, *_CONTAINERS):
        return adapter_for(annotation).stand_in(annotation)
    parts = [convertible(argument, for_model=for_model) for argument in arguments]
    if all(part is argument for part, argument in zip(parts, arguments, strict=True)):
        return annotation
    kept = [part for part in parts if part is not NOTHING]
    if origin in _CONTAINERS:
        return origin[tuple(parts)] if len(kept) == len(parts) else NOTHING
    return NOTHING if kept in ([], [NoneType]) else reduce(or_, kept)


def _is_code(cls: Any) -> bool:
    ours = cls is Callable or (isinstance(cls, type) and issubclass(cls, Tool | Toolset))
    return ours or adapter_for(cls).is_tool_type(cls)


def fits(sent: Any, wanted: Any) -> bool:
    """Whether a value of one type can go where the other is wanted. What cannot be known passes."""
    if isinstance(sent, dict) or isinstance(wanted, dict):
        return _schema_fits(as_schema(sent), as_schema(wanted))
    return all(any(_class_fits(one, other) for other in union_members(wanted)) for one in union_members(sent))


def _class_fits(sent: Any, wanted: Any) -> bool:
    if get_origin(sent) is Literal:
        if get_origin(wanted) is Literal:
            return set(get_args(sent)) <= set(get_args(wanted))
        return all(_class_fits(type(value), wanted) for value in get_args(sent))
    if get_origin(wanted) is Literal:
        return any(_class_fits(sent, type(value)) for value in get_args(wanted))
    given, taken = _class_of(sent), _class_of(wanted)
    if any(cls in (Any, EMPTY) or not isinstance(cls, type) for cls in (given, taken)):
        return True
    if given is int and taken is float:
        return True
    if issubclass(given, dict) and (is_dataclass(taken) or issubclass(taken, BaseModel)):
        return True  # it is converted on arrival
    try:
        if not issubclass(given, taken):
            return False
    except TypeError:  # a Protocol or a TypedDict
        return issubclass(given, dict) or not issubclass(taken, dict)
    items, wanted_items = ([each for each in get_args(it) if each is not ...] for it in (sent, wanted))
    return len(items) != len(wanted_items) or all(map(fits, items, wanted_items))


def _class_of(annotation: Any) -> Any:
    if annotation is None:
        return NoneType
    return get_origin(annotation) or annotation


def as_schema(port_type: Any, names: Names | None = None) -> Json:
    """The type as a JSON Schema; one that admits anything where it has none."""
    if isinstance(port_type, dict):
        return port_type
    if port_type is EMPTY or isinstance(port_type, str):
        return {}
    try:
        return schema_of(convertible(port_type), names=names)
    except NO_SCHEMA:
        return {}


def _schema_fits(sent: Any, wanted: Any) -> bool:
    """Servers' schemas are often looser than their values, so any overlap will do."""
    for given, items in _kinds(sent):
        for taken, wanted_items in _kinds(wanted):
            if None in (given, taken) or (given, taken) == ("integer", "number"):
                return True
            if given == taken != "null" and (given != "array" or _schema_fits(items, wanted_items)):
                return True
    return False


def _kinds(schema: Any) -> list[tuple[str | None, Any]]:
    if not isinstance(schema, dict):
        return [(None, None)]
    if "type" not in schema and (choices := schema.get("anyOf") or schema.get("oneOf")):
        return [kind for choice in choices for kind in _kinds(choice)]
    names = schema.get("type")
    return [(name, schema.get("items")) for name in (names if isinstance(names, list) else [names])]


def type_name(port_type: Any) -> str:
    if isinstance(port_type, dict):
        return " or ".join(
            f"array of {type_name(items)}" if isinstance(items, dict) else str(kind or "anything")
            for kind, items in _kinds(port_type)
        )
    return port_type.__name__ if isinstance(port_type, type) else str(port_type).replace("typing.", "")
