"""The config file's page, from the JSON Schema that editors use."""

import json
import re
from collections.abc import Iterator

from manual.markdown import table
from manual.problems import report
from mcpbridge.config.models import json_schema
from mcpbridge.core.content import Json

_WORDS = {"string": "text", "boolean": "true or false", "object": "mapping"}
_VARIABLE = re.compile(r"`[^`]*`|\$\{[\w:.]+\}")


def config_reference() -> str:
    return "\n\n".join(_Page(json_schema()).blocks())


class _Page:
    """A section for each top-level key. A nested mapping is described once, under the first key that takes it."""

    def __init__(self, schema: Json) -> None:
        self._sections: Json = schema["properties"]
        self._definitions: Json = schema["$defs"]
        self._titles: dict[str, str] = {}
        self._waiting: list[tuple[str, str, Json]] = []

    def blocks(self) -> Iterator[str]:
        summaries = []
        for key, schema in self._sections.items():
            first_sentence = _description(key, schema).partition(". ")[0].removesuffix(".")
            summaries.append((f"[`{key}`](#{key.lower()})", f"{first_sentence}."))
        yield table(["Section", "What it holds"], summaries)
        for key, schema in self._sections.items():
            yield from (f"## {key}", _marked_up(schema.get("description", "")))
            definition = self._resolved(schema.get("anyOf", [schema])[0])
            if "properties" in definition:
                yield self._keys(key, definition)
            else:
                yield f"Type: {self._type(key, schema)}."
            yield from self._nested()

    def _resolved(self, schema: Json) -> Json:
        definition: Json = self._definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
        return definition

    def _nested(self) -> Iterator[str]:
        while self._waiting:
            path, title, definition = self._waiting.pop(0)
            later, self._waiting = self._waiting, []
            yield f"### `{title}` {{#{_anchor(title)}}}"
            yield _marked_up(definition.get("description", ""))
            yield self._keys(path, definition)
            self._waiting += later  # a mapping's own parts come right after it

    def _keys(self, path: str, definition: Json) -> str:
        rows = []
        required = definition.get("required", ())
        for key, schema in sorted(definition["properties"].items(), key=lambda item: item[0] not in required):
            meaning = _description(f"{path}.{key}", schema)
            if key in required:
                meaning = f"**Required.** {meaning}"
            elif schema.get("default") not in (None, "", [], {}):
                meaning += f" Default: `{json.dumps(schema['default']).removesuffix('.0')}`."
            rows.append((f"`{key}`<small>{self._type(f'{path}.{key}', schema)}</small>", meaning))
        return table(["Key", "Meaning"], rows)

    def _type(self, path: str, schema: Json) -> str:
        if "$ref" in schema:
            return self._link(path, schema["$ref"].rpartition("/")[2])
        if "anyOf" in schema:
            kinds = [self._type(path, each) for each in schema["anyOf"] if each.get("type") != "null"]
            if "text" in kinds and ("number" in kinds or "integer" in kinds):
                return "text"  # which a number is read as
            return " or ".join(sorted(kinds, key=lambda kind: kind != "text"))
        if "const" in schema or "enum" in schema:
            return " or ".join(f"`{each}`" for each in schema.get("enum") or [schema["const"]])
        if schema.get("type") == "array":
            return f"list of {self._part(f'{path}[]', schema['items'])}"
        if isinstance(schema.get("additionalProperties"), dict) and schema["additionalProperties"]:
            return f"mapping of names to {self._part(f'{path}.NAME', schema['additionalProperties'])}"
        kind: str = schema.get("type", "anything")
        return _WORDS.get(kind, kind)

    def _part(self, path: str, schema: Json) -> str:
        kind = self._type(path, schema)
        return f"({kind})" if " or " in kind else kind

    def _link(self, path: str, name: str) -> str:
        definition = self._definitions[name]
        if name not in self._titles:
            title = path
            if kind := definition["properties"].get("type", {}).get("const"):
                title = f"{path}: {kind}"
            elif any(path == taken for taken, _, _ in self._waiting):
                title = f"{path}.{definition['required'][0]}"
            self._titles[name] = title
            self._waiting.append((path, title, definition))
        return f"[`{self._titles[name]}`](#{_anchor(self._titles[name])})"


def _anchor(title: str) -> str:
    return "-".join(re.findall(r"\w+", re.sub(r"\[\]$", " item", title.lower())))


def _description(path: str, schema: Json) -> str:
    if not schema.get("description"):
        report(f"The config key {path} has no description.")
    return _marked_up(schema.get("description", ""))


def _marked_up(text: str) -> str:
    return _VARIABLE.sub(lambda found: f"`{found[0].strip('`')}`", text)
