"""A tool's schema as the model APIs take it. It may say less than the original, against which calls are checked."""

import json
from typing import Any

from mcpbridge.core.content import Json
from mcpbridge.core.schema.reshaping import follow_pointer, map_subschemas
from mcpbridge.core.schema.validation import is_pattern

_DEEPEST_UNION = 12
_UNIONS = ("allOf", "anyOf", "oneOf")
_NOT_AT_ROOT = {*_UNIONS, "enum", "const", "not", "if", "then", "else", "$ref"}
_DROPPED = {
    *("$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$dynamicRef", "$recursiveAnchor", "$recursiveRef"),
    *("$vocabulary", "$comment", "$defs", "definitions", "dependencies", "additionalItems", "$ref"),
}
# Older dialects do not know these keywords, so a valid old schema may hold anything under them.
_NEWER = {"examples": list, "prefixItems": list, "deprecated": bool, "readOnly": bool, "writeOnly": bool}


def portable_schema(schema: Json) -> Json:
    """Draft 2020-12 with a plain object at the root, `items` on each array, and references only into `$defs`."""
    references: list[str] = []

    def modern(node: Any) -> Json:
        if not isinstance(node, dict):
            return {} if node else {"not": {}}
        kept = map_subschemas(_updated(node), modern)
        reference = node.get("$ref")
        if follow_pointer(schema, reference) is not None:  # one that points outside admits anything
            if reference not in references:
                references.append(str(reference))
            kept["$ref"] = f"#/$defs/d{references.index(str(reference))}"
        return kept

    root = modern(_flattened(schema, schema, {}))
    for index, reference in enumerate(references):  # grows while it is walked
        root.setdefault("$defs", {})[f"d{index}"] = modern(follow_pointer(schema, reference))
    return root


def types_of(node: Json) -> list[str]:
    """Its `type`, always as a list."""
    declared = node.get("type", [])
    return [declared] if isinstance(declared, str) else list(declared)


def with_note(node: Json, note: str) -> Json:
    """A copy whose description ends in `note`."""
    return {**node, "description": f"{node.get('description', '')} {note}".strip()}


def _updated(node: Json) -> Json:
    kept: Json = {
        key: value for key, value in node.items() if key not in _DROPPED and isinstance(value, _NEWER.get(key, object))
    }
    if isinstance(kept.get("items"), list):
        kept["prefixItems"] = kept.pop("items")
        if node.get("additionalItems") is False:
            kept["maxItems"] = len(kept["prefixItems"])
    if not kept.get("prefixItems"):
        kept.pop("prefixItems", None)
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(kept.get(exclusive), bool):  # in draft 4 it is a flag on the bound
            is_exclusive = kept.pop(exclusive)
            if is_exclusive and bound in kept:
                kept[exclusive] = kept.pop(bound)
    if "pattern" in kept and not is_pattern(kept["pattern"]):
        del kept["pattern"]
    if "array" in types_of(kept) and not isinstance(kept.get("items"), dict):
        kept["items"] = {}
    if "object" in types_of(kept):
        kept.setdefault("properties", {})
    return kept


def _flattened(node: Any, root: Json, done: dict[int, Json], depth: int = 0) -> Json:
    """One object with the properties of all of a union's branches. The description says which go together."""
    if not isinstance(node, dict) or depth > _DEEPEST_UNION:
        return {"properties": {}}
    if id(node) in done:
        return done[id(node)]
    done[id(node)] = {"properties": {}}  # what a reference that loops back to here finds
    flat = {key: value for key, value in node.items() if key not in _NOT_AT_ROOT}
    properties, required = dict(node.get("properties", {})), list(node.get("required", ()))
    for part in (follow_pointer(root, node.get("$ref")), *node.get("allOf", ())):
        inner = _flattened(part, root, done, depth + 1)
        for name, form in inner["properties"].items():
            if not properties.get(name):
                properties[name] = form
        required += inner.get("required", ())
        if inner.get("description", "") not in flat.get("description", ""):
            flat = with_note(flat, inner["description"])
    for keyword in ("anyOf", "oneOf"):
        branches = [_flattened(each, root, done, depth + 1) for each in node.get(keyword, ())]
        for name, form in _properties_of_any(branches).items():
            properties.setdefault(name, form)
        needs = [branch.get("required", []) for branch in branches]
        if not needs or not all(needs):
            continue
        required += [name for name in needs[0] if all(name in other for other in needs)]
        groups = dict.fromkeys(" and ".join(names) for names in needs)
        if len(groups) > 1:
            flat = with_note(flat, f"Give {'; or '.join(groups)}.")
    for name in required:
        properties.setdefault(name, {})
    flat |= {"type": "object", "properties": properties}
    if required:
        flat["required"] = list(dict.fromkeys(required))
    done[id(node)] = flat
    return flat


def _properties_of_any(branches: list[Json]) -> Json:
    """Each property of any branch. One that differs between branches becomes a union."""
    forms: dict[str, dict[str, Any]] = {}
    for branch in branches:
        for name, form in branch["properties"].items():
            forms.setdefault(name, {})[json.dumps(form)] = form
    properties = {}
    for name, by_text in forms.items():
        distinct = list(by_text.values())
        properties[name] = distinct[0] if len(distinct) == 1 else {"anyOf": distinct}
    return properties
