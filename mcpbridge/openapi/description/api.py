"""A whole description, read: a tool's definition for each operation, and all that a call to it needs."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError, describe
from mcpbridge.core.names import matches
from mcpbridge.core.text import shorten, suggest, well_formed
from mcpbridge.openapi.description.arguments import Arguments, arguments_of
from mcpbridge.openapi.description.names import tool_names
from mcpbridge.openapi.description.operations import Operation, Reader, mapping_in
from mcpbridge.openapi.description.parsing import read_file
from mcpbridge.openapi.description.references import References, Unusable, files_beside, path_of
from mcpbridge.openapi.description.schemas import Converter, Definitions, types_in
from mcpbridge.openapi.description.summaries import cut, fitted, size_of

MAX_DEFINITION_BYTES = 60_000
_ROOM_FOR_A_PREFIX = 500
_LONGEST_DESCRIPTION = 3000
_LONGEST_TITLE = 120
SAFE_METHODS = ("GET", "HEAD", "OPTIONS", "TRACE", "QUERY")


@dataclass(frozen=True)
class Choices:
    """What the user has said about which tools there are, and what they show."""

    tags: Sequence[str] | None = None
    exclude_tags: Sequence[str] = ()
    methods: Sequence[str] | None = None
    output_schemas: bool = False
    headers: Collection[str] = ()
    """Those that the user sets, which are then no arguments."""
    has_credentials: bool = False
    """Whether the parameters that carry an API key are filled, and so are no arguments."""

    def admit(self, operation: Operation) -> bool:
        if self.methods is not None and operation.method.upper() not in map(str.upper, self.methods):
            return False
        if any(matches(tag, self.exclude_tags) for tag in operation.tags):
            return False
        return self.tags is None or any(matches(tag, self.tags) for tag in operation.tags)

    def filled(self, operation: Operation, schemes: dict[str, Json]) -> set[tuple[str, str]]:
        """The location and lower-case name of each parameter that the user's settings fill for this operation."""
        filled = {("header", name.lower()) for name in self.headers}
        if self.has_credentials:
            for name, scheme in schemes.items():
                if operation.security is None or any(name in each for each in operation.security):
                    filled.add((str(scheme.get("in")), str(scheme.get("name")).lower()))
        return filled

    def unmatched(self, operations: Sequence[Operation]) -> Iterator[str]:
        tags = {tag for each in operations for tag in each.tags}
        for option in ("tags", "exclude_tags"):
            for glob in getattr(self, option) or ():
                if not any(matches(tag, [glob]) for tag in tags):
                    yield f"{option} has {glob!r}, which matches no tag.{suggest(glob, tags)}"
        methods = {each.method.upper() for each in operations}
        for method in self.methods or ():
            if method.upper() not in methods:
                yield f"methods has {method!r}, which no operation has.{suggest(method, methods)}"


@dataclass(slots=True)
class Route:
    """All that a call to one operation needs. It holds no more of the description than that."""

    method: str
    path: str
    arguments: Arguments
    accept: str
    servers: list[Json]
    security: list[Json] | None
    promises_structure: bool
    """Whether its tool has an output schema, so that each result must have structured content."""


@dataclass
class Api:
    version: str
    servers: list[Json]
    security_schemes: dict[str, Json]
    definitions: Definitions
    routes: dict[str, Route] = field(default_factory=dict)
    tools: list[Json] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def require_description(document: Any, name: str) -> Json:
    """Raises ConfigError unless it is a description in a version that we read."""
    version = document.get("openapi", document.get("swagger")) if isinstance(document, dict) else None
    if not isinstance(version, str | int | float):
        raise ConfigError(f'{name} is no OpenAPI description: it has no "openapi" or "swagger" version at its top.')
    if not re.match(r"[23](\.|$)", str(version)):
        raise ConfigError(f"{name} is in version {shorten(str(version), 40)!r}. Swagger 2.0 and OpenAPI 3 are read.")
    return dict(document)


def from_file(path: str | Path) -> References:
    """Raises ConfigError if it is no description."""
    whole = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 - a link's own folder counts
    return References(require_description(read_file(whole), str(whole)), whole.as_uri(), files_beside(whole))


def files_referred_to(description: Path) -> list[Path]:
    """The other files that a local description needs. Raises ConfigError if it is no description."""
    references = from_file(description)
    read_api(references, Choices(output_schemas=True))
    return list(map(path_of, references.other_addresses))


def read_api(references: References, choices: Choices, own_scheme: str = "https") -> Api:
    """An operation that cannot be used costs only itself, and is named in a warning.

    Raises:
        ConfigError: The paths cannot be read at all.
    """
    warnings: dict[str, None] = {}
    reader = Reader(references, own_scheme)
    inputs = Converter(references, "readOnly", warnings.setdefault)
    outputs = Converter(references, "writeOnly", warnings.setdefault) if choices.output_schemas else None
    api = Api(reader.version, reader.servers(), reader.security_schemes(), inputs.definitions)
    try:
        operations = list(reader.operations())
    except Unusable as reason:
        raise ConfigError(f"Its paths cannot be read: {reason}") from None
    api.warnings += [*reader.unreadable, *choices.unmatched(operations)]
    if not operations:
        api.warnings.append("The description has no operations under paths. Webhooks and callbacks are no tools.")
    for name, operation in zip(tool_names(operations), operations, strict=True):
        if not choices.admit(operation):
            continue
        try:
            if name in api.routes:
                raise Unusable("another operation has that name.")
            reader.complete(operation)
            arguments = arguments_of(operation, inputs, choices.filled(operation, api.security_schemes))
            tool = _definition(name, operation, arguments, inputs.definitions, outputs)
        except Exception as error:  # a description may hold any value anywhere
            why = str(error) if isinstance(error, Unusable) else f"it cannot be read ({describe(error)})."
            api.warnings.append(f"Skipped {name} ({operation}): {why}")
        else:
            api.tools.append(tool)
            api.routes[name] = _route(operation, arguments, tool)
        api.warnings += [f"{name} ({operation}): {warning}" for warning in warnings]
        warnings.clear()
    return api


def _route(operation: Operation, arguments: Arguments, tool: Json) -> Route:
    return Route(
        operation.method,
        operation.path,
        arguments,
        operation.accept,
        operation.servers,
        operation.security,
        "outputSchema" in tool,
    )


def _definition(
    name: str, operation: Operation, arguments: Arguments, definitions: Definitions, outputs: Converter | None
) -> Json:
    summary, details = (str(operation.said(key) or "").strip() for key in ("summary", "description"))
    if not summary and not details:
        summary = str(operation.path_item.get("summary") or "").strip()
    paragraphs = [summary if not details.startswith(summary) else "", details]
    told = cut("\n\n".join(filter(None, paragraphs)), _LONGEST_DESCRIPTION)
    if operation.said("deprecated") is True:
        told = f"Deprecated. {told}"
    # With the method and path in it, a lock notices when a name comes to stand for another request.
    tool: Json = {"name": name, "description": well_formed(f"{told}\n\n{cut(str(operation), 500)}".strip())}
    if summary and len(summary) <= _LONGEST_TITLE:
        tool["title"] = well_formed(summary)
    tool["annotations"] = _annotations(operation.method.upper())
    if outputs is not None and operation.answer_schema is not None:
        lenient = _output_schema(outputs.convert(operation.answer_schema), outputs.definitions)
        tool["outputSchema"] = fitted(lenient, outputs.definitions, (MAX_DEFINITION_BYTES - size_of(tool)) // 3)
    budget = MAX_DEFINITION_BYTES - _ROOM_FOR_A_PREFIX - size_of(tool)
    tool["inputSchema"] = fitted(arguments.schema, definitions, budget)
    return tool


def _annotations(method: str) -> Json:
    if method in SAFE_METHODS:
        return {"readOnlyHint": True, "destructiveHint": False, "idempotentHint": True}
    # A POST may do anything, so MCP's default for it stands: it may be destructive.
    hints = {"readOnlyHint": False, "idempotentHint": method in ("PUT", "DELETE")}
    if method in ("PUT", "PATCH", "DELETE"):
        hints["destructiveHint"] = True
    return hints


def _output_schema(schema: Json, definitions: Definitions) -> Json:
    """It tells what to expect and forbids nothing, since clients refuse a result that does not fit."""
    resolved = definitions.without_null(schema)
    fields = mapping_in(resolved, "properties")
    if types_in(resolved) and "object" not in types_in(resolved):
        fields = {"result": schema}
    lenient = {name: {"anyOf": [each, {}]} for name, each in fields.items()}
    whole: Json = {"type": "object", "properties": lenient}
    if not fields and "anyOf" in resolved:
        whole["anyOf"] = [*resolved["anyOf"], {}]
    return whole
