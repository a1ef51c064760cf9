"""Values that may hold or refer to a credential: how they are resolved, shown and saved."""

import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from mcpbridge.core.errors import SerializationError
from mcpbridge.core.redaction import MASK
from mcpbridge.core.secrets.credentials import expand, literal_credentials, remember_credentials
from mcpbridge.core.secrets.values import NotSecret, Secret
from mcpbridge.integrations.haystack.adapter import is_haystack

Setting = str | Secret | NotSecret
_SAVED_TYPES: dict[str, type[Secret | NotSecret]] = {"mcpbridge.Secret": Secret, "mcpbridge.NotSecret": NotSecret}


def _mapped(key: str, value: Any, change: Callable[[str, Any], Any]) -> Any:
    """`value` with `change` applied to each leaf. A leaf's key is its own, or in a list the flag before it."""
    if isinstance(value, Mapping):
        return {name: _mapped(str(name), item, change) for name, item in value.items()}
    if isinstance(value, list | tuple):
        flags = [item if isinstance(item, str) and item.startswith("-") else "" for item in value]
        keys = ["" if "=" in before or flag else before for before, flag in zip(["", *flags], flags, strict=False)]
        return [_mapped(flag or key, item, change) for flag, item in zip(keys, value, strict=True)]
    return change(key, value)


def adopted(key: str, value: Any) -> Any:
    """A copy in which Haystack's Secrets are ours and paths are text. Literal credentials are masked from now on."""

    def adopt(key: str, leaf: Any) -> Any:
        if is_haystack(type(leaf), "Secret"):
            if leaf.type.value == "token":
                return Secret.from_token(leaf.resolve_value())
            saved = leaf.to_dict()
            return Secret.from_env_var(saved["env_vars"], strict=saved["strict"])
        if isinstance(leaf, str):
            remember_credentials(key, leaf)
        return os.fspath(leaf) if isinstance(leaf, os.PathLike) else leaf

    return _mapped(key, value, adopt)


def resolved(key: str, value: Any, environment: Mapping[str, str]) -> Any:
    """With every reference filled in. An optional Secret that is not set becomes None."""

    def resolve(key: str, leaf: Any) -> Any:
        if isinstance(leaf, Secret):
            return leaf.resolve_value(environment)
        if isinstance(leaf, NotSecret):
            return leaf.value
        return expand(leaf, environment, key) if isinstance(leaf, str) else leaf

    return _mapped(key, value, resolve)


def shown(key: str, value: Any) -> Any:
    """With references left as written and literal credentials masked."""

    def show(key: str, leaf: Any) -> Any:
        if isinstance(leaf, Secret | NotSecret):
            return str(leaf)
        for _, credential in _literals(key, leaf):
            leaf = str(leaf).replace(credential, MASK) if credential in str(leaf) else MASK
        return leaf

    return _mapped(key, value, show)


def literal_names(key: str, value: Any) -> list[str]:
    """What the literal credentials in `value` are called."""
    names: list[str] = []
    _mapped(key, value, lambda key, leaf: names.extend(name for name, _ in _literals(key, leaf)))
    return names


def _literals(key: str, leaf: Any) -> Iterator[tuple[str, str]]:
    if isinstance(leaf, Secret) and not leaf.env_vars:
        yield key or "an argument", MASK
    elif isinstance(leaf, str | int):
        yield from literal_credentials(key, str(leaf))


def saved(key: str, value: Any) -> Any:
    if names := literal_names(key, value):
        raise SerializationError(
            f"Cannot save a literal credential ({names[0]}). Put it in an environment variable and write "
            "Secret.from_env_var('NAME') or '${NAME}' in its place. If it is no secret, wrap it in NotSecret(...)."
        )
    return _mapped(key, value, lambda _, leaf: leaf.to_dict() if isinstance(leaf, Secret | NotSecret) else leaf)


def restored(value: Any) -> Any:
    if isinstance(value, Mapping):
        if isinstance(value.get("type"), str) and value["type"] in _SAVED_TYPES:
            return _SAVED_TYPES[value["type"]].from_dict(value)
        return {name: restored(item) for name, item in value.items()}
    return [restored(item) for item in value] if isinstance(value, list) else value
