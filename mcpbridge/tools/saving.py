"""Saving a user's component, tool or toolset, whether or not its class has a `to_dict`."""

import json
from collections.abc import Collection, Mapping
from inspect import isroutine
from typing import Any

from pydantic_core import to_jsonable_python

from mcpbridge.core.adapters import adapter_for
from mcpbridge.core.content import Json
from mcpbridge.core.errors import SerializationError, ToolArgumentError
from mcpbridge.core.secrets.credentials import names_a_credential
from mcpbridge.core.serialization import (
    Serializable,
    deserialize_callable,
    from_dict,
    generate_qualified_class_name,
    import_allowed,
    serialize_callable,
)
from mcpbridge.tools.signatures.signature import Signature


def dump_component(component: Any) -> Json:
    """What its `to_dict` gives, or else its constructor's arguments, read from attributes of the same names."""
    cls = type(component)
    if isinstance(component, Serializable):
        return component.to_dict()
    if adapter_for(cls).saves(cls):
        return adapter_for(cls).dump(component)
    if "<locals>" in cls.__qualname__:
        raise SerializationError(f"{cls.__name__} cannot be saved: define it at the top level of a module.")
    data = component.to_dict() if hasattr(component, "to_dict") else dump_arguments(component)
    return {"type": generate_qualified_class_name(cls), "data": data}


def load_component(saved: Any) -> Any:
    if not isinstance(saved, Mapping) or not isinstance(saved.get("type"), str):
        raise SerializationError('A saved component must be a mapping with a "type".')
    cls = import_allowed(saved["type"])
    if not isinstance(cls, type):
        raise SerializationError(f"{saved['type']} is not a class.")
    if issubclass(cls, Serializable):
        return from_dict(saved)
    if adapter_for(cls).saves(cls):
        return adapter_for(cls).load(cls, dict(saved))
    data = saved["data"]
    if hasattr(cls, "to_dict"):
        if hasattr(cls, "from_dict"):
            return cls.from_dict(data)
        is_envelope = data.get("type") == saved["type"]
        data = data.get("init_parameters", data.get("data", {})) if is_envelope else data
    if not hasattr(cls, "run"):
        raise SerializationError(f"{saved['type']} is not a component: it has no run method.")
    return cls(**load_arguments(cls, data))


def load_arguments(cls: type, data: Mapping[str, Any]) -> Json:
    """The reverse of `dump_arguments`."""
    try:
        return constructor_of(cls).convert({name: _loaded(value) for name, value in data.items()})
    except ToolArgumentError as error:
        raise SerializationError(f"The saved {generate_qualified_class_name(cls)} cannot be loaded: {error}") from None


def constructor_of(cls: Any) -> Signature:
    # A model's fields are not in its `__init__`, while postponed annotations resolve only against a function.
    signature = Signature.of(cls if hasattr(cls, "model_fields") else cls.__init__)
    if cls.__init__ is object.__init__:
        return Signature([])
    named = [each for name, each in signature.parameters.items() if name != "self"]
    return Signature(named, takes_any=signature.takes_any)


def dump_arguments(component: Any, skip: Collection[str] = ()) -> Json:
    """The arguments of its constructor, each read from the attribute of that name."""
    owner, constructor = type(component).__name__, constructor_of(type(component))
    advice = "Give the class to_dict and from_dict methods."
    if constructor.takes_any:
        raise SerializationError(f"{owner} cannot be saved: its constructor takes **kwargs. {advice}")
    arguments = {}
    for name in [name for name in constructor.parameters if name not in skip]:
        kept_as = next((each for each in (name, f"_{name}") if hasattr(component, each)), None)
        if kept_as is None:
            raise SerializationError(f"{owner} cannot be saved: it does not keep {name!r} as self.{name}. {advice}")
        value = getattr(component, kept_as)
        try:
            arguments[name] = _dumped(value, name, owner)
            faithful = _holds_code(arguments[name]) or constructor.convert({name: arguments[name]})[name] == value
        except SerializationError:
            raise
        except (ValueError, ToolArgumentError):
            faithful = False
        if not faithful:
            what = f"{name!r}, of type {type(value).__name__}, would not come back from JSON as it is"
            raise SerializationError(f"{owner} cannot be saved: {what}. {advice}")
    return arguments


def _dumped(value: Any, name: str, owner: str) -> Any:
    if isinstance(value, str) and value and names_a_credential(name, surely=True):
        raise SerializationError(
            f"{owner} cannot be saved: {name!r} looks like a credential. Hold it as Secret.from_env_var('NAME'), "
            "or give the class to_dict and from_dict methods."
        )
    if isinstance(value, list | tuple):
        return [_dumped(item, name, owner) for item in value]
    if isinstance(value, dict):
        return {str(key): _dumped(item, str(key), owner) for key, item in value.items()}
    if isroutine(value):
        return {"$callable": serialize_callable(value)}
    if hasattr(value, "run") or (hasattr(value, "to_dict") and hasattr(value, "from_dict")):
        return {"$object": dump_component(value)}
    plain = json.loads(json.dumps(to_jsonable_python(value), allow_nan=False))
    return _dumped(plain, name, owner) if isinstance(plain, dict) else plain


def _loaded(value: Any) -> Any:
    match value:
        case {"$callable": path}:
            return deserialize_callable(path)
        case {"$object": saved}:
            return load_component(saved)
        case dict():
            return {key: _loaded(item) for key, item in value.items()}
        case list():
            return [_loaded(item) for item in value]
    return value


def _holds_code(value: Any) -> bool:
    if isinstance(value, dict):
        return "$callable" in value or "$object" in value or any(map(_holds_code, value.values()))
    return isinstance(value, list) and any(map(_holds_code, value))
