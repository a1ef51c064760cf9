"""Saving a user's subclass that has an `__init__` of its own and no `to_dict`."""

import inspect
import json
from collections.abc import Collection
from typing import Any

from mcpbridge.core.content import Json
from mcpbridge.core.errors import SerializationError
from mcpbridge.core.redaction import named_like_credential
from mcpbridge.core.serialization import Serializable, from_dict


def init_parameters(cls: type) -> list[str]:
    parameters = inspect.signature(cls).parameters.values()
    return [each.name for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]


def saves_itself(instance: Serializable, base: type[Serializable]) -> bool:
    """Whether a subclass of `base` has its own idea of its saved form."""
    return type(instance).to_dict is not base.to_dict or type(instance)._to_data is not base._to_data


def save_init_arguments(instance: object, skip: Collection[str] = ()) -> Json:
    """Each argument of `__init__`, read from the attribute of its name."""
    return {name: _saved(instance, name) for name in init_parameters(type(instance)) if name not in skip}


def load_init_arguments(data: Json) -> Json:
    return {
        name: from_dict(value) if isinstance(value, dict) and value.keys() == {"type", "version", "data"} else value
        for name, value in data.items()
    }


def _saved(instance: object, name: str) -> Any:
    def refusal(reason: str) -> SerializationError:
        owner = type(instance).__name__
        return SerializationError(f"{owner} cannot be saved: {reason}, or write to_dict and from_dict for it.")

    attribute = next((each for each in (name, f"_{name}") if hasattr(instance, each)), None)
    if attribute is None:
        raise refusal(f"keep its argument {name!r} as self.{name}")
    value = getattr(instance, attribute)
    if isinstance(value, Serializable):
        return value.to_dict()
    try:
        plain = json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        raise refusal(f"its argument {name!r} is not JSON. Use a plain value") from None
    if _holds_credential(name, plain):
        raise refusal(f"its argument {name!r} holds a literal credential. Use Secret.from_env_var('NAME')")
    return plain


def _holds_credential(name: str, value: Any) -> bool:
    if isinstance(value, dict):
        return any(_holds_credential(*item) for item in value.items())
    if isinstance(value, list):
        return any(_holds_credential(name, item) for item in value)
    return isinstance(value, str) and bool(value) and named_like_credential(name)
