"""Checking values against a JSON Schema, in words that a model can act on."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from copy import copy
from functools import cached_property, partial
from typing import Any, NamedTuple

import jsonschema_rs

from mcpbridge.core.content import Json
from mcpbridge.core.schema.faults import FaultSearch, Path, Subschemas, with_place
from mcpbridge.core.schema.patterns import PatternKeyword, needs_backtracking
from mcpbridge.core.schema.reshaping import follow_pointer, map_subschemas
from mcpbridge.core.text import shorten

_MOST_DECODINGS = 8  # rounds: decoded text may hold JSON text again
_DEEPEST = 200
_ALWAYS_FINITE = {str, int, bool, type(None)}
# With a part of the schema gone, these could refuse what the whole would accept.
_UNSAFE_WHEN_LOOSENED = {"not", "if", "maxContains", "unevaluatedProperties", "unevaluatedItems", "$dynamicRef"}
_DIALECTS: dict[str, Any] = {
    "https://json-schema.org/draft/2020-12/schema": jsonschema_rs.Draft202012Validator,
    "https://json-schema.org/draft/2019-09/schema": jsonschema_rs.Draft201909Validator,
    "http://json-schema.org/draft-07/schema": jsonschema_rs.Draft7Validator,
    "http://json-schema.org/draft-06/schema": jsonschema_rs.Draft6Validator,
    "http://json-schema.org/draft-04/schema": jsonschema_rs.Draft4Validator,
}


class Validator:
    """A compiled schema. References to other documents are never fetched.

    A well-formed schema that cannot be compiled (an outside reference, a pattern in another regex dialect)
    is checked without those parts, which are left to the tool.

    Args:
        schema: A JSON Schema in any dialect from draft 4 on.
        check_patterns: False leaves all patterns to the tool. A remote one reads them in its own regex dialect,
            where `\\w` may match "é".

    Raises:
        ValueError: `schema` is not a JSON Schema in any dialect.
    """

    def __init__(self, schema: Json, *, check_patterns: bool = True) -> None:
        self._compiled = _compile(schema, check_patterns)

    def accepts(self, value: Any) -> bool:
        try:
            return bool(self._compiled.validator.is_valid(value))
        except ValueError:
            return False

    def problems(self, value: Any) -> list[str]:
        """What is wrong with a JSON value; empty if nothing is."""
        if self.accepts(value):
            return []
        return FaultSearch(self._compiled.subschemas, value).problems() or ["the value does not fit the schema"]

    def decode_strings(self, arguments: Json) -> Json:
        """Decode JSON text wherever the schema admits no string: models often send `"[1,2]"` for a list."""
        for _ in range(_MOST_DECODINGS):
            if self.accepts(arguments):
                break
            verdicts: dict[Path, bool] = {}
            for path, error, _branches in FaultSearch(self._compiled.subschemas, arguments).leaves():
                if path and isinstance(error.instance, str):
                    verdicts[path] = verdicts.get(path, True) and _refuses_all_strings(error)
            decoded = _decoded_at(arguments, [path for path, refused in verdicts.items() if refused])
            if decoded is arguments:
                break
            arguments = decoded
        return arguments


class DeferredValidator(Validator):
    """For a schema that `dialect_of` has taken. It is compiled at its first use, which most tools never have."""

    def __init__(self, schema: Json, *, check_patterns: bool = True) -> None:
        self._schema, self._check_patterns = schema, check_patterns

    @cached_property
    def _compiled(self) -> "_Compiled":  # type: ignore[override]
        return _compile(self._schema, self._check_patterns)


def dialect_of(schema: Json) -> str:
    """Raises ValueError if `schema` is not a JSON Schema in any dialect."""
    if not isinstance(schema, dict):
        raise ValueError(f"a schema must be an object, not {type(schema).__name__}")
    require_json(schema)
    declared = str(schema.get("$schema")).partition("://")[2].rstrip("#")
    # Real servers use older keywords without saying so, so every dialect gets its turn.
    dialects = sorted(_DIALECTS, key=lambda uri: uri.partition("://")[2] != declared)
    for uri in dialects:
        if jsonschema_rs.meta.is_valid({**schema, "$schema": uri}):
            return uri
    try:
        jsonschema_rs.meta.validate({**schema, "$schema": dialects[0]})
    except jsonschema_rs.ValidationError as error:
        deepest = _deepest(error)
        raise ValueError(with_place(tuple(deepest.instance_path), deepest.message)) from None
    return dialects[0]


def _deepest(error: Any) -> Any:
    """The meta-schema's unions say least of what is wrong."""
    inner = [_deepest(each) for branch in getattr(error.kind, "context", ()) for each in branch]
    return max(inner, key=lambda each: len(each.instance_path), default=error)


class _Compiled(NamedTuple):
    validator: Any
    subschemas: Subschemas


def _compile(schema: Json, check_patterns: bool) -> _Compiled:
    dialect = dialect_of(schema)
    compile_schema = partial(_DIALECTS[dialect], offline=True, validate_formats=False)
    patterns = list(_patterns(schema))
    keywords = {"pattern": PatternKeyword} if any(map(needs_backtracking, patterns)) else {}

    def compiled(usable: Json) -> _Compiled:
        whole = {**usable, "$schema": dialect}
        return _Compiled(compile_schema(whole, keywords=keywords), Subschemas(whole, compile_schema, keywords))

    if check_patterns or not patterns:
        with suppress(ValueError, jsonschema_rs.ReferencingError):
            return compiled(schema)
    for loosened in _ever_looser(schema, check_patterns):
        with suppress(ValueError, jsonschema_rs.ReferencingError):
            return compiled(loosened)
    return compiled({})


def require_json(value: Any) -> None:
    """Raise a `ValueError` unless `value` can be sent as it is: one bad definition would spoil a whole listing."""
    level = [value]
    for _ in range(_DEEPEST):
        inner: dict[int, Any] = {}
        for item in level:
            if isinstance(item, dict | list | tuple):
                if isinstance(item, dict) and not all(isinstance(key, str) for key in item):
                    raise ValueError("its keys must be text")
                for each in item.values() if isinstance(item, dict) else item:
                    if type(each) is not str:
                        inner[id(each)] = each
            elif not (item is None or isinstance(item, str | int) or (isinstance(item, float) and math.isfinite(item))):
                raise ValueError(f"JSON cannot hold {item if isinstance(item, float) else type(item).__name__}")
        level = list(inner.values())
        if not level:
            return
    raise ValueError(f"it holds itself, or is nested more than {_DEEPEST} levels deep")


def is_plain_json(container: dict[Any, Any] | list[Any], levels: int) -> bool:
    """Whether it can be sent just as it is, and nests no deeper than that. One quick pass, which copies nothing."""
    if not levels:
        return False
    values: Iterable[Any] = container
    try:
        if type(container) is dict:
            "".join(container).encode()
            values = container.values()
        for value in values:
            kind = type(value)
            if kind is int:
                continue
            if kind is str:
                if not value.isascii():
                    value.encode()
            elif kind is dict or kind is list:
                if not is_plain_json(value, levels - 1):
                    return False
            elif kind not in _ALWAYS_FINITE and not (kind is float and math.isfinite(value)):
                return False
    except (TypeError, UnicodeEncodeError):  # a key that is no text, or half a character
        return False
    return True


def non_finite_argument(arguments: Mapping[str, Any]) -> str | None:
    """Why the arguments cannot travel as JSON, if one holds NaN or infinity. `1e400` is read as the latter."""
    for name, value in arguments.items():
        if type(value) not in _ALWAYS_FINITE and _holds_non_finite(value):
            return f"{shorten(str(name))}: NaN, infinity and numbers beyond 1.8e308 cannot be passed as JSON."
    return None


def _holds_non_finite(value: Any) -> bool:
    if not isinstance(value, dict | list | tuple):
        return isinstance(value, float) and not math.isfinite(value)
    inner = value.values() if isinstance(value, dict) else value
    return any(map(_holds_non_finite, [each for each in inner if type(each) not in _ALWAYS_FINITE]))


def _loosened(node: Json, root: Json, is_usable: Callable[[Any], bool]) -> Json:
    kept = {keyword: value for keyword, value in node.items() if keyword not in _UNSAFE_WHEN_LOOSENED}
    if follow_pointer(root, kept.get("$ref")) is None:
        kept.pop("$ref", None)
    if "oneOf" in kept:
        kept.setdefault("anyOf", kept.pop("oneOf"))
    if "pattern" in kept and not is_usable(kept["pattern"]):
        del kept["pattern"]
    if not all(map(is_usable, kept.get("patternProperties", ()))):
        del kept["patternProperties"]
        kept.pop("additionalProperties", None)
    return map_subschemas(kept, lambda inner: _loosened(inner, root, is_usable))


def _patterns(schema: Json) -> Iterator[Any]:
    unvisited = [schema]
    while unvisited:
        node = unvisited.pop()
        if "pattern" in node:
            yield node["pattern"]
        yield from node.get("patternProperties", ())
        map_subschemas(node, unvisited.append)


def _ever_looser(schema: Json, check_patterns: bool) -> Iterator[Json]:
    yield _loosened(schema, schema, is_pattern if check_patterns else lambda _: False)
    yield {"required": schema.get("required", [])}


def is_pattern(pattern: Any) -> bool:
    try:
        jsonschema_rs.Draft202012Validator({"pattern": pattern})
    except ValueError:
        return False
    return True


def _refuses_all_strings(error: Any) -> bool:
    match error.kind.name:
        case "enum":
            return not any(isinstance(option, str) for option in error.kind.options)
        case "const":
            return not isinstance(error.kind.expected_value, str)
        case name:
            return bool(name == "type")


def _decoded_at(value: Any, paths: list[Path]) -> Any:
    """With the JSON text at each path decoded. What holds no change is not copied."""
    if isinstance(value, str):
        with suppress(ValueError):
            decoded = decode_json(value)
            return value if isinstance(decoded, str) else decoded
        return value
    inner_paths: dict[Any, list[Path]] = {}
    for step, *rest in filter(None, paths):  # an empty one is a fault in a property's name
        # The validator reports a property named like a number as an index.
        key = str(step) if isinstance(value, dict) else step
        if isinstance(value, list) or key in value:
            inner_paths.setdefault(key, []).append(tuple(rest))
    changed = value
    for key, each in inner_paths.items():
        decoded = _decoded_at(value[key], each)
        if decoded is not value[key]:
            changed = copy(value) if changed is value else changed
            changed[key] = decoded
    return changed


def decode_json(text: str | bytes) -> Any:
    """Strict JSON: `NaN` and runaway nesting are a `ValueError` like any other fault."""

    def finite(literal: str) -> float:
        number = float(literal)
        if not math.isfinite(number):
            raise ValueError(f"{shorten(literal, 40)} is not a finite number")
        return number

    try:
        return json.loads(text, parse_constant=finite, parse_float=finite)
    except RecursionError:
        raise ValueError("nested too deeply") from None
