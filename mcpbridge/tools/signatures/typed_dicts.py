"""TypedDicts: as a function's keywords, and for pydantic, which refuses the standard one before Python 3.12."""

import dataclasses
import sys
from collections.abc import Iterator
from typing import Any, Unpack, get_args, get_type_hints, is_typeddict

import typing_extensions

_HOOK = "__get_pydantic_core_schema__"


def unpacked_keywords(annotation: Any, names: dict[str, Any]) -> Iterator[tuple[str, Any, bool]]:
    """The name, type and requiredness of each keyword in `**kwargs: Unpack[SomeTypedDict]`."""
    if typing_extensions.get_origin(annotation) in (Unpack, typing_extensions.Unpack):
        (keywords,) = get_args(annotation)
        for name, hint in get_type_hints(keywords, localns=names, include_extras=True).items():
            if _is_marked(hint):  # `__required_keys__` misses these marks in postponed annotations
                yield name, get_args(hint)[0], typing_extensions.get_origin(hint) is typing_extensions.Required
            else:
                yield name, hint, name in keywords.__required_keys__


def admit_typed_dicts(annotation: Any, seen: set[int] | None = None, names: dict[str, Any] | None = None) -> None:
    """Point each standard TypedDict inside `annotation` at a twin from `typing_extensions`."""
    seen = set() if seen is None else seen
    if sys.version_info >= (3, 12) or id(annotation) in seen:
        return
    inner = list(get_args(annotation))
    if isinstance(annotation, type) and (
        typing_extensions.is_typeddict(annotation) or dataclasses.is_dataclass(annotation)
    ):
        seen.add(id(annotation))
        try:
            hints = get_type_hints(
                annotation, localns={**(names or {}), annotation.__name__: annotation}, include_extras=True
            )
        except NameError:
            return  # pydantic names the missing type
        inner += hints.values()
        if is_typeddict(annotation) and _HOOK not in vars(annotation):
            _add_twin(annotation, hints)
    for member in inner:
        admit_typed_dicts(member, seen, names)


def _add_twin(original: Any, hints: dict[str, Any]) -> None:
    make: Any = typing_extensions.TypedDict
    optional: Any = typing_extensions.NotRequired
    fields = {
        name: optional[hint] if name in original.__optional_keys__ and not _is_marked(hint) else hint
        for name, hint in hints.items()
    }
    twin = make(original.__name__, fields)
    twin.__doc__, twin.__module__ = original.__doc__, original.__module__
    setattr(original, _HOOK, staticmethod(lambda _source, handler: handler.generate_schema(twin)))


def _is_marked(hint: Any) -> bool:
    return typing_extensions.get_origin(hint) in (typing_extensions.Required, typing_extensions.NotRequired)
