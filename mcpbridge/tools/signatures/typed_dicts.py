"""TypedDicts: as a function's keywords, and for pydantic, which refuses the standard one before Python 3.12."""

import dataclasses
import sys
from collections.abc import Iterator, Mapping
from copy import copy
from types import GenericAlias, UnionType, new_class
from typing import Any, Generic, Union, Unpack, get_args, get_type_hints, is_typeddict

import typing_extensions
from pydantic import TypeAdapter
from pydantic_core import SchemaSerializer, SchemaValidator

_NOT_COPIED = {"__dict__", "__weakref__", "__annotations__", "__orig_bases__", "__class_getitem__"}


def unpacked_keywords(annotation: Any, names: dict[str, Any]) -> Iterator[tuple[str, Any, bool]]:
    """The name, type and requiredness of each keyword in `**kwargs: Unpack[SomeTypedDict]`."""
    if typing_extensions.get_origin(annotation) in (Unpack, typing_extensions.Unpack):
        (keywords,) = get_args(annotation)
        for name, hint in get_type_hints(keywords, localns=names, include_extras=True).items():
            if _is_marked(hint):  # `__required_keys__` misses these marks in postponed annotations
                yield name, get_args(hint)[0], typing_extensions.get_origin(hint) is typing_extensions.Required
            else:
                yield name, hint, name in keywords.__required_keys__


class StandIns:
    """Copies of a user's classes for pydantic to read, in which each TypedDict is from `typing_extensions`.

    A class gets one if it is a standard TypedDict or holds one at any depth. The user's own are never changed.

    Args:
        names: Where postponed annotations are looked up, besides each class's module.
    """

    def __init__(self, names: Mapping[str, Any]) -> None:
        self._names = names
        self._by_original: dict[type, Any] = {}

    def put_into(self, annotation: Any) -> Any:
        """`annotation` with a stand-in for each class that needs one."""
        if sys.version_info >= (3, 12) or not self._holds_standard_typed_dict(annotation, set()):
            return annotation
        if isinstance(annotation, type):
            return self._stand_in(annotation)
        if isinstance(annotation, dataclasses.InitVar):
            return dataclasses.InitVar(self.put_into(annotation.type))
        arguments = tuple(self.put_into(each) for each in annotation.__args__)
        if isinstance(annotation, UnionType):
            return Union[arguments]  # noqa: UP007
        origin = annotation.__origin__
        if get_args(annotation) == annotation.__args__ and self._fields(origin):  # a user's generic class
            return self.put_into(origin)[arguments]
        if isinstance(annotation, GenericAlias):
            return GenericAlias(origin, arguments)
        return annotation.copy_with(arguments)

    def take_out_of(self, adapter: TypeAdapter[Any]) -> None:
        """Make an adapter that was built on stand-ins take and give instances of the user's own classes."""
        if not self._by_original or not adapter.pydantic_complete:
            return
        originals = {id(stand_in): original for original, stand_in in self._by_original.items()}
        _restore(adapter.core_schema, originals, set())
        adapter.validator = SchemaValidator(adapter.core_schema)
        adapter.serializer = SchemaSerializer(adapter.core_schema)

    def _holds_standard_typed_dict(self, annotation: Any, seen: set[type]) -> bool:
        if isinstance(annotation, dataclasses.InitVar):
            inner: list[Any] = [annotation.type]
        elif not isinstance(annotation, type):
            inner = [getattr(annotation, "__origin__", None), *annotation.__args__] if get_args(annotation) else []
        elif annotation in seen:
            return False
        else:
            seen.add(annotation)
            fields = self._fields(annotation)
            if fields is not None and is_typeddict(annotation):
                return True
            inner = list((fields or {}).values())
        return any(self._holds_standard_typed_dict(each, seen) for each in inner)

    def _fields(self, cls: Any) -> dict[str, Any] | None:
        """The types of a TypedDict's, dataclass's or NamedTuple's fields. None for anything else."""
        if not isinstance(cls, type) or "__pydantic_core_schema__" in vars(cls):  # pydantic has read it already
            return None
        is_named_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
        if not (is_named_tuple or typing_extensions.is_typeddict(cls) or dataclasses.is_dataclass(cls)):
            return None
        try:
            return get_type_hints(cls, localns={**self._names, cls.__name__: cls}, include_extras=True)
        except NameError:
            return None  # pydantic names the missing type

    def _stand_in(self, original: type) -> Any:
        if original in self._by_original:
            return self._by_original[original]
        stand_in = _copy_of(original)
        self._by_original[original] = stand_in  # before its fields, which may lead back to it
        types = {name: self.put_into(each) for name, each in (self._fields(original) or {}).items()}
        stand_in.__annotations__ = types
        if dataclasses.is_dataclass(original):
            stand_in.__dataclass_fields__ = {name: copy(each) for name, each in original.__dataclass_fields__.items()}
            for name, field in stand_in.__dataclass_fields__.items():
                field.type = types[name]
        return stand_in


def _copy_of(original: type) -> Any:
    """Not a subclass, which would run the user's `__init_subclass__` and show among their `__subclasses__()`."""
    bases: list[Any] = []
    if typing_extensions.is_typeddict(original):
        bases.append(typing_extensions.TypedDict)
    elif issubclass(original, tuple):
        bases.append(tuple)
    type_variables = getattr(original, "__parameters__", ())
    if type_variables:
        generic: Any = Generic
        bases.append(generic[type_variables])
    made = new_class(original.__name__, tuple(bases))
    made.__qualname__ = original.__qualname__
    for owner in reversed(original.__mro__):
        if owner in (object, dict, tuple, Generic):
            continue
        for name, value in vars(owner).items():
            if name not in _NOT_COPIED:
                setattr(made, name, getattr(original, name) if isinstance(value, classmethod) else value)
    return made


def _restore(node: Any, originals: Mapping[int, type], seen: set[int]) -> None:
    """In a core schema, name the original wherever its stand-in is named."""
    if id(node) in seen or not isinstance(node, dict | list | tuple):
        return
    seen.add(id(node))
    if not isinstance(node, dict):
        for item in node:
            _restore(item, originals, seen)
        return
    for key, value in node.items():
        if id(value) in originals:
            node[key] = originals[id(value)]
        elif key in ("ref", "schema_ref") and isinstance(value, str):
            # A reference holds its class's id. With the original's, two adapters share one definition.
            for stand_in_id, original in originals.items():
                node[key] = node[key].replace(f":{stand_in_id}", f":{id(original)}")
        else:
            _restore(value, originals, seen)


def _is_marked(hint: Any) -> bool:
    return typing_extensions.get_origin(hint) in (typing_extensions.Required, typing_extensions.NotRequired)
