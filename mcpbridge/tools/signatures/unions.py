"""Converting a recursive union, such as a nested and/or/not filter, at a cost that grows with its size.

Pydantic tries every member of a union that has no discriminator, all the way down, so each level multiplies the
cost. Here it tries only the members that a value's tag allows. Those that are left out would have refused it.
"""

from collections import Counter
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import SchemaValidator, core_schema

from mcpbridge.core.content import Json
from mcpbridge.tools.signatures.type_schemas import nodes_of

# Each hands the value, unchanged, to its `schema` before it does anything else.
_WRAPPERS = ("model", "dataclass", "function-after")
_LABEL = "\0tag "


def converter_of(adapter: TypeAdapter[Any]) -> TypeAdapter[Any] | SchemaValidator:
    """Something whose `validate_python` gives what the adapter's does."""
    schema: Any = adapter.core_schema
    definitions = {each["ref"]: each for each in schema.get("definitions", ())}
    if any(_has_union_of_itself(ref, definitions) for ref in definitions):
        # Without the keyword, each model would go back to its own validator.
        return SchemaValidator(_with_tags(schema, definitions), _use_prebuilt=False)
    return adapter


def without_labels(location: tuple[int | str, ...]) -> list[str]:
    """An error's place, less the steps that a converter has added."""
    return [step for step in map(str, location) if not step.startswith(_LABEL)]


def _has_union_of_itself(ref: str, definitions: Json) -> bool:
    unvisited = [node for node in nodes_of(definitions[ref]) if node.get("type") == "union"]
    reached: set[str] = set()
    while unvisited:
        found = {node["schema_ref"] for node in nodes_of(unvisited.pop()) if node.get("type") == "definition-ref"}
        unvisited += [definitions[each] for each in found - reached]
        reached |= found
    return ref in reached


def _with_tags(node: Any, definitions: Json) -> Any:
    """A copy, since the schema is the models' own."""
    if type(node) in (list, tuple):
        return type(node)(_with_tags(each, definitions) for each in node)
    if type(node) is not dict:
        return node
    kept = ("default", "metadata") if isinstance(node.get("type"), str) else ()  # else it holds fields by name
    copied = {key: value if key in kept else _with_tags(value, definitions) for key, value in node.items()}
    return _tagged(copied, definitions) if node.get("type") == "union" else copied


def _tagged(union: Json, definitions: Json) -> Any:
    members = [(each, _tags_of(each[0] if type(each) is tuple else each, definitions)) for each in union["choices"]]
    keys = Counter(key for _, tags in members for key in tags)
    if not keys:
        return union
    [(key, _)] = keys.most_common(1)
    labels = {tag: f"{_LABEL}is {tag}" for _, tags in members for tag in tags.get(key, ())}
    ref = union.pop("ref", None)
    choices: dict[Any, Any] = {_LABEL: union}
    for tag, label in labels.items():
        choices[label] = {**union, "choices": [each for each, tags in members if key not in tags or tag in tags[key]]}

    def label_of(value: Any) -> str:
        tag = value.get(key) if type(value) is dict else None
        return labels.get(tag, _LABEL) if type(tag) is str else _LABEL

    return core_schema.tagged_union_schema(choices, label_of, ref=ref)


def _tags_of(member: Json, definitions: Json) -> dict[str, list[str]]:
    """By field, the only texts that the member takes there."""
    while member["type"] == "definition-ref" or (member["type"] in _WRAPPERS and not member.get("custom_init")):
        member = definitions[member["schema_ref"]] if member["type"] == "definition-ref" else member["schema"]
    fields = {}
    if member["type"] in ("model-fields", "typed-dict"):
        fields = member["fields"]
    elif member["type"] == "dataclass-args":
        fields = {field["name"]: field for field in member["fields"] if field.get("init", True)}
    tags = {}
    for name, field in fields.items():
        schema = field["schema"]
        if schema["type"] == "default" and "on_error" not in schema:
            schema = schema["schema"]
        is_plain_literal = schema["type"] == "literal" and field.get("validation_alias", name) == name
        if is_plain_literal and all(type(each) is str for each in schema["expected"]):
            tags[name] = schema["expected"]
    return tags
