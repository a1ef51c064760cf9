"""Values that may hold or refer to a credential: how they are resolved, shown and saved."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any, Self

from mcpbridge.core.adapters import adapter_for
from mcpbridge.core.errors import ConfigError, SerializationError
from mcpbridge.core.redaction import MASK
from mcpbridge.core.secrets.credentials import (
    FillCallers,
    callers_references,
    expand,
    literal_credentials,
    names_in,
    remember_credentials,
)
from mcpbridge.core.secrets.values import NotSecret, Secret

Setting = str | Secret | NotSecret
_SAVED_TYPES: dict[str, type[Secret | NotSecret]] = {"mcpbridge.Secret": Secret, "mcpbridge.NotSecret": NotSecret}
_SAVED_TEXT = "mcpbridge.ConfigText"


class ConfigText(str):
    """A text setting, with what its config says about it."""

    ordinary: tuple[str, ...] = ()
    """The names in it that are no credential's."""
    optional: bool = False
    """Whether it is left out, and no error, when its variable is not set."""

    @classmethod
    def of(cls, text: str, ordinary: Iterable[str] = (), optional: bool = False) -> Self:
        made = cls(text)
        made.ordinary, made.optional = tuple(sorted(ordinary)), optional
        return made


def passed_on(variable: str) -> Setting:
    """A variable of ours, if it is set. Unlike a Secret's, its value need not be a credential."""
    if not re.fullmatch(r"[A-Za-z_]\w*", variable):  # no reference can name it
        return Secret.from_env_var(variable, strict=False)
    return ConfigText.of(f"${{{variable}}}", optional=True)


def declared_ordinary(value: Any, names: Collection[str]) -> Any:
    """A copy in which the variables, headers, flags and arguments with these names are not taken for credentials.

    Raises:
        ConfigError: `value` has nothing with one of the names.
    """
    unused = set(names)

    def declare(key: str, leaf: Any) -> Any:
        if not isinstance(leaf, str):
            return leaf
        ordinary = names_in(key, leaf).intersection(names)
        if not ordinary:
            return leaf
        unused.difference_update(ordinary)
        return ConfigText.of(leaf, ordinary, _is_optional(leaf))

    declared = map_leaves("", value, declare)
    if unused:
        raise ConfigError(
            f"not_secret has {min(unused)!r}, but no variable, header, flag or fixed argument in this entry has that "
            "name. If it is in the envFile, move it to env."
        )
    return declared


def _ordinary(leaf: Any) -> tuple[str, ...]:
    return leaf.ordinary if isinstance(leaf, ConfigText) else ()


def _is_optional(leaf: Any) -> bool:
    return isinstance(leaf, ConfigText) and leaf.optional


def _is_flag(item: Any) -> bool:
    return isinstance(item, str) and item.startswith("-")


def map_leaves(key: str, value: Any, change: Callable[[str, Any], Any]) -> Any:
    """`value` with `change` applied to each leaf. A leaf's key is its own, or in a list the flag before it."""
    if isinstance(value, Mapping):
        return {name: map_leaves(str(name), item, change) for name, item in value.items()}
    if not isinstance(value, list | tuple):
        return change(key, value)
    items = []
    for before, item in pairwise(["", *value]):
        is_flags_value = _is_flag(before) and "=" not in before and not _is_flag(item)
        items.append(map_leaves(before if is_flags_value else key, item, change))
    return items


def adopted(key: str, value: Any) -> Any:
    """A copy with others' secrets as ours, and paths as text. Literal credentials are masked from now on."""

    def adopt(key: str, leaf: Any) -> Any:
        if (secret := adapter_for(type(leaf)).as_secret(leaf)) is not None:
            return secret
        if isinstance(leaf, str):
            remember_credentials(key, leaf, _ordinary(leaf))
        return os.fspath(leaf) if isinstance(leaf, os.PathLike) else leaf

    return map_leaves(key, value, adopt)


def taken_from_callers(value: Any) -> list[str]:
    """As `callers_references`, for each text in `value`."""
    names: list[str] = []
    map_leaves("", value, lambda _, leaf: names.extend(callers_references(leaf) if isinstance(leaf, str) else ()))
    return list(dict.fromkeys(names))


def resolved(key: str, value: Any, environment: Mapping[str, str], callers: FillCallers | None = None) -> Any:
    """With every reference filled in. An optional one whose variable is not set becomes None.

    Raises:
        ConfigError: Any other variable is not set.
    """

    def resolve(key: str, leaf: Any) -> Any:
        if isinstance(leaf, Secret):
            return leaf.resolve_value(environment)
        if isinstance(leaf, NotSecret):
            return leaf.value
        if not isinstance(leaf, str):
            return leaf
        try:
            return expand(leaf, environment, key, _ordinary(leaf), callers)
        except ConfigError:
            if _is_optional(leaf):
                return None
            raise

    return map_leaves(key, value, resolve)


def shown(key: str, value: Any) -> Any:
    """With references left as written and literal credentials masked."""

    def show(key: str, leaf: Any) -> Any:
        if isinstance(leaf, Secret | NotSecret):
            return str(leaf)
        for _, credential in _literals(key, leaf):
            leaf = str(leaf).replace(credential, MASK) if credential in str(leaf) else MASK
        return leaf

    return map_leaves(key, value, show)


def literal_names(key: str, value: Any) -> list[str]:
    """What the literal credentials in `value` are called."""
    names: list[str] = []
    map_leaves(key, value, lambda key, leaf: names.extend(name for name, _ in _literals(key, leaf)))
    return names


def _literals(key: str, leaf: Any) -> Iterator[tuple[str, str]]:
    if isinstance(leaf, Secret) and not leaf.env_vars:
        yield key or "an argument", MASK
    elif isinstance(leaf, str | int):
        yield from literal_credentials(key, str(leaf), _ordinary(leaf))


def saved(key: str, value: Any) -> Any:
    """As plain data, with references left as written.

    Raises:
        SerializationError: It holds a literal credential.
    """
    names = literal_names(key, value)
    if names:
        raise SerializationError(
            f"Cannot save a literal credential ({names[0]}). Put it in an environment variable and write "
            "Secret.from_env_var('NAME') or '${NAME}' in its place. If it is no secret, wrap it in NotSecret(...), "
            "or in a config name it under not_secret."
        )
    return map_leaves(key, value, _saved_leaf)


def _saved_leaf(key: str, leaf: Any) -> Any:
    if isinstance(leaf, ConfigText):
        data = {"text": str(leaf), "ordinary": list(leaf.ordinary), "optional": leaf.optional}
        return {"type": _SAVED_TEXT, "data": data}
    if isinstance(leaf, Secret | NotSecret):
        return leaf.to_dict()
    return leaf


def restored(value: Any) -> Any:
    """The reverse of `saved`."""
    if isinstance(value, list):
        return [restored(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    saved_type = value.get("type")
    if saved_type == _SAVED_TEXT:
        return ConfigText.of(**value["data"])
    if isinstance(saved_type, str) and saved_type in _SAVED_TYPES:
        return _SAVED_TYPES[saved_type].from_dict(value)
    return {name: restored(item) for name, item in value.items()}
