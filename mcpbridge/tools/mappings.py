"""`outputs_to_string`, `inputs_from_state` and `outputs_to_state`: checking, applying and saving them."""

import inspect
import json
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

from mcpbridge.core.content import Json, TextContent
from mcpbridge.core.errors import ToolInvocationError
from mcpbridge.core.result import ToolResult
from mcpbridge.core.state import State, StateWrite
from mcpbridge.core.text import suggest
from mcpbridge.tools.outputs import as_blocks, json_text, text_of, to_result

_ENTRY_TYPES: dict[str, Any] = {"source": str, "handler": Callable, "raw_result": bool}


def check_inputs_from_state(mapping: Any, parameters: Collection[str] | None) -> None:
    for key, parameter in _items("inputs_from_state", mapping):
        if not isinstance(parameter, str):
            raise ValueError(f"inputs_from_state[{key!r}] must be a parameter's name.")
        if parameters is not None and parameter not in parameters:
            raise ValueError(
                f"inputs_from_state names the parameter {parameter!r}, which does not exist."
                + suggest(parameter, parameters)
            )


def joined_inputs_from_state(marked: Mapping[str, str], given: Mapping[str, str] | None) -> Mapping[str, str] | None:
    """What `FromState` marks, with what `inputs_from_state` adds. The latter may give a parameter another key."""
    if not marked:
        return given
    given = given or {}
    kept = {key: name for key, name in marked.items() if name not in given.values()}
    for key in kept.keys() & given.keys():
        raise ValueError(f"{kept[key]!r} and {given[key]!r} both take the State key {key!r}. Keep one.")
    return {**kept, **given}


def state_inputs(owner: str, mapping: Mapping[str, str], required: Collection[str], state: State | None) -> Json:
    """By parameter, the values that `mapping` takes from the State, which must have the `required` keys."""
    values: Mapping[str, Any] = state or {}
    for key in required:
        if key not in values:
            raise ToolInvocationError(f"{owner} cannot run: the State has no {key!r}.")
    return {name: values[key] for key, name in mapping.items() if key in values}


def check_outputs_to_state(mapping: Any, outputs: Collection[str] | None) -> None:
    for key, entry in _items("outputs_to_state", mapping):
        _check_entry(f"outputs_to_state[{key!r}]", entry, outputs, ("source", "handler"))


def check_outputs_to_string(mapping: Any, outputs: Collection[str] | None) -> None:
    named = _items("outputs_to_string", mapping)
    if named and _is_single(mapping):
        _check_entry("outputs_to_string", mapping, outputs, _ENTRY_TYPES)
        return
    for key, entry in named:
        _check_entry(f"outputs_to_string[{key!r}]", entry, outputs, ("source", "handler"))


def _items(where: str, mapping: Any) -> list[tuple[str, Any]]:
    if mapping is not None and not (isinstance(mapping, Mapping) and all(isinstance(key, str) for key in mapping)):
        raise ValueError(f"{where} must be a mapping with text keys.")
    return list((mapping or {}).items())


def _check_entry(where: str, entry: Any, outputs: Collection[str] | None, keys: Collection[str]) -> None:
    if not isinstance(entry, Mapping):
        raise ValueError(f"{where} must be a mapping with any of: {', '.join(keys)}.")
    for key, value in entry.items():
        if key not in keys:
            raise ValueError(f"{where} does not take {key!r}; it takes {', '.join(keys)}.")
        if not isinstance(value, _ENTRY_TYPES[key]):
            raise ValueError(f"{where}: {key} must be a {_ENTRY_TYPES[key].__name__.lower()}.")
    if inspect.iscoroutinefunction(entry.get("handler")):
        raise ValueError(f"{where}: handler must not be async.")
    if outputs is not None and "source" in entry and entry["source"] not in outputs:
        source = entry["source"]
        raise ValueError(f"{where} names the output {source!r}, which does not exist.{suggest(source, outputs)}")


def _is_single(mapping: Mapping[str, Any]) -> bool:
    return any(key in _ENTRY_TYPES and not isinstance(value, Mapping) for key, value in mapping.items())


def shaped(mapping: Mapping[str, Any], value: Any) -> ToolResult:
    """The result that a model sees under `outputs_to_string`. It has no structured content."""
    if not _is_single(mapping):
        parts = {name: _handled(entry, value) for name, entry in mapping.items()}
        return ToolResult([TextContent(json_text(parts))], value=value)
    part = _handled(mapping, value)
    if mapping.get("raw_result"):
        return ToolResult(as_blocks(part) or to_result(part).content, value=value)
    blocks = as_blocks(part)
    return ToolResult([TextContent(ToolResult(blocks).text if blocks else text_of(part))], value=value)


def state_writes(mapping: Mapping[str, Any], value: Any) -> list[StateWrite]:
    return [StateWrite(key, _source(entry, value), entry.get("handler")) for key, entry in mapping.items()]


def _handled(entry: Mapping[str, Any], value: Any) -> Any:
    part = _source(entry, value)
    return entry["handler"](part) if "handler" in entry else part


def _source(entry: Mapping[str, Any], value: Any) -> Any:
    if "source" not in entry:
        return value
    value = _object_in_text(value) or value
    with suppress(KeyError, AttributeError):
        if isinstance(value, Mapping):
            return value[entry["source"]]
        if not inspect.isroutine(part := getattr(value, entry["source"])):
            return part
    raise ToolInvocationError(f"The tool ran, but its result has no {entry['source']!r}.")


def _object_in_text(value: Any) -> Json | None:
    """The JSON object that a text, or the first text block, begins with. Many servers send one only in that way."""
    if isinstance(value, list):
        value = next((block.text for block in value if isinstance(block, TextContent)), None)
    if isinstance(value, str) and value.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):
            found: Json = json.JSONDecoder().raw_decode(value.lstrip())[0]
            return found
    return None


def with_handlers(mapping: Mapping[str, Any] | None, convert: Callable[[Any], Any]) -> Json | None:
    """A copy with every handler, at any depth, converted: to its import path for saving, or back."""
    if mapping is None:
        return None
    copied = dict(mapping)
    for key, value in mapping.items():
        if isinstance(value, Mapping):
            copied[key] = with_handlers(value, convert)
        elif key == "handler":
            copied[key] = convert(value)
    return copied
