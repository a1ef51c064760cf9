"""Schemas for the model APIs and frameworks that check them as `jsonschema` does, with Python's `re` for patterns."""

import re
from collections.abc import Iterator
from copy import deepcopy
from functools import partial

import jsonschema_rs
from jsonschema import Draft202012Validator, ValidationError

from mcpbridge.core.content import Json
from mcpbridge.core.schema.reshaping import map_subschemas
from mcpbridge.integrations.schemas import portable_schema, with_note


def _is_python_pattern(pattern: object) -> bool:
    return not isinstance(pattern, str) or bool(re.compile(pattern))


_FORMATS = deepcopy(Draft202012Validator.FORMAT_CHECKER)
# The stock check lets the last two escape.
_FORMATS.checks("regex", raises=(re.error, OverflowError, RecursionError))(_is_python_pattern)
_META_SCHEMA = Draft202012Validator(Draft202012Validator.META_SCHEMA, format_checker=_FORMATS)


def python_faults(node: Json) -> Iterator[ValidationError]:
    """What `jsonschema` refuses, as draft 2020-12, in one schema. The schemas inside it are not looked at."""
    return _META_SCHEMA.iter_errors(map_subschemas(node, lambda _: {}))


def python_schema(schema: Json) -> Json:
    """The portable form, less what `jsonschema` refuses. A pattern that is left out moves into the description."""
    portable = portable_schema(schema)
    is_valid = jsonschema_rs.meta.is_valid({**portable, "$schema": Draft202012Validator.META_SCHEMA["$id"]})
    return _accepted(portable, is_valid)


def _accepted(node: Json, is_valid: bool) -> Json:
    refused = set()
    # `jsonschema` takes a millisecond for each node, and in a valid schema it can only object to patterns.
    if not is_valid or "pattern" in node or "patternProperties" in node:
        refused = {fault.absolute_path[0] for fault in python_faults(node)}
    if "patternProperties" in refused:
        refused |= {"additionalProperties", "unevaluatedProperties"}  # they would bar what the patterns admitted
    kept = {keyword: value for keyword, value in node.items() if keyword not in refused}
    if "pattern" in refused:
        kept = with_note(kept, f"(pattern: {node['pattern']})")
    return map_subschemas(kept, partial(_accepted, is_valid=is_valid))
