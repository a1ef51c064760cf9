"""Checking values against a JSON Schema, in words that a model can act on."""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from functools import cached_property
from itertools import chain
from typing import Any

import jsonschema_rs

from mcpbridge.core.content import Json
from mcpbridge.core.schema.reshaping import follow_pointer, map_subschemas
from mcpbridge.core.text import shorten

_MOST_PROBLEMS = 5
_DEEPEST = 200
# With a part of the schema gone, these could refuse what the whole would accept.
_UNSAFE_WHEN_LOOSENED = {"not", "if", "maxContains", "unevaluatedProperties", "unevaluatedItems", "$dynamicRef"}
_DIALECTS: dict[str, Any] = {
    "https://json-schema.org/draft/2020-12/schema": jsonschema_rs.Draft202012Validator,
    "https://json-schema.org/draft/2019-09/schema": jsonschema_rs.Draft201909Validator,
    "http://json-schema.org/draft-07/schema": jsonschema_rs.Draft7Validator,
    "http://json-schema.org/draft-06/schema": jsonschema_rs.Draft6Validator,
    "http://json-schema.org/draft-04/schema": jsonschema_rs.Draft4Validator,
}
Path = tuple[str | int, ...]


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
            return bool(self._compiled.is_valid(value))
        except ValueError:
            return False

    def problems(self, value: Any) -> list[str]:
        """What is wrong with a JSON value; empty if nothing is."""
        if self.accepts(value):
            return []
        errors = zip(self._compiled.iter_errors(value), range(_MOST_PROBLEMS), strict=False)
        return [_worded(error) for error, _ in errors]

    def decode_strings(self, arguments: Json) -> Json:
        """Decode JSON text wherever the schema admits no string: models often send `"[1,2]"` for a list."""
        verdicts: dict[Path, bool] = {}
        for error in _leaves(self._compiled.iter_errors(arguments)):
            if isinstance(error.instance, str):
                path = tuple(error.instance_path)
                verdicts[path] = verdicts.get(path, True) and _refuses_all_strings(error)
        decoded = deepcopy(arguments)
        changed = [_decode_at(decoded, path) for path, refused in verdicts.items() if refused and path]
        return self.decode_strings(decoded) if any(changed) else arguments


class DeferredValidator(Validator):
    """For a schema that `dialect_of` has taken. It is compiled at its first use, which most tools never have."""

    def __init__(self, schema: Json, *, check_patterns: bool = True) -> None:
        self._schema, self._check_patterns = schema, check_patterns

    @cached_property
    def _compiled(self) -> Any:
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
        raise ValueError(_worded(error)) from None
    return dialects[0]


def _compile(schema: Json, check_patterns: bool) -> Any:
    dialect = dialect_of(schema)
    compile_schema = _DIALECTS[dialect]
    for loosened in _ever_looser(schema, check_patterns):
        with suppress(ValueError, jsonschema_rs.ReferencingError):
            return compile_schema({**loosened, "$schema": dialect}, offline=True, validate_formats=False)
    return compile_schema({})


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


def _has_patterns(schema: Json) -> bool:
    unvisited = [schema]
    while unvisited:
        node = unvisited.pop()
        if "pattern" in node or "patternProperties" in node:
            return True
        map_subschemas(node, unvisited.append)
    return False


def _ever_looser(schema: Json, check_patterns: bool) -> Iterator[Json]:
    if check_patterns or not _has_patterns(schema):
        yield schema
    yield _loosened(schema, schema, is_pattern if check_patterns else lambda _: False)
    yield {"required": schema.get("required", [])}


def is_pattern(pattern: Any) -> bool:
    try:
        jsonschema_rs.Draft202012Validator({"pattern": pattern})
    except ValueError:
        return False
    return True


def _branches(error: Any) -> list[list[Any]]:
    """For a value that fits no branch of a union, the errors of each."""
    is_union = error.kind.name == "anyOf" or isinstance(error.kind, jsonschema_rs.ValidationErrorKind.OneOfNotValid)
    return list(error.kind.context) if is_union else []


def _leaves(errors: Iterable[Any]) -> Iterator[Any]:
    for error in errors:
        branches = _branches(error)
        if branches:
            yield from _leaves(chain(*branches))
        else:
            yield error


def _refuses_all_strings(error: Any) -> bool:
    match error.kind.name:
        case "enum":
            return not any(isinstance(option, str) for option in error.kind.options)
        case "const":
            return not isinstance(error.kind.expected_value, str)
        case name:
            return bool(name == "type")


def _decode_at(container: Any, path: Path) -> bool:
    for step in path:
        # The validator reports a property named like a number as an index.
        parent, key = container, str(step) if isinstance(container, dict) else step
        if isinstance(parent, dict) and key not in parent:
            return False
        container = parent[key]
    if not isinstance(container, str):  # the fault was in a property's name
        return False
    try:
        value = decode_json(container)
    except ValueError:
        return False
    if not isinstance(value, str):
        parent[key] = value
    return not isinstance(value, str)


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


def _worded(error: Any) -> str:
    """Of a union, only the branches that the value came nearest to are told."""
    branches = _branches(error)
    if not branches:
        place = ".".join(map(str, error.instance_path))
        return f"{place}: {shorten(error.message)}" if place else shorten(error.message)
    distances = [max((_distance(inner, error) for inner in branch), default=0) for branch in branches]
    least = min(distances)
    nearest = [branch for branch, distance in zip(branches, distances, strict=True) if distance == least]
    told = dict.fromkeys(" and ".join(map(_worded, branch[:_MOST_PROBLEMS])) for branch in nearest[:_MOST_PROBLEMS])
    return shorten(", or ".join(told), 1000)


def _distance(error: Any, union: Any) -> int:
    """How surely an error shows that its branch was not meant: another tag, another type, or null."""
    depth = len(error.instance_path) - len(union.instance_path)
    if error.kind.name == "type" and depth == 0:
        return 3 if error.kind.types == ["null"] else 2
    return int(error.kind.name == "const" and depth == 1)
