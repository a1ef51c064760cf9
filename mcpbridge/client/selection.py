"""Which of a server's tools are offered, and under what names."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from mcpbridge.core.content import Json
from mcpbridge.core.names import matches, safe_name
from mcpbridge.core.secrets import settings
from mcpbridge.core.serialization import deserialize_callable, serialize_callable
from mcpbridge.core.text import suggest
from mcpbridge.tools.mappings import (
    check_inputs_from_state,
    check_outputs_to_state,
    check_outputs_to_string,
    with_handlers,
)

MAPPINGS = ("inputs_from_state", "outputs_to_state", "outputs_to_string")
LISTS = ("tool_names", "include", "exclude", "retry")
BY_TOOL = ("rename", "descriptions", "fixed_arguments", *MAPPINGS)


@dataclass
class Selection:
    """Names and globs here are the server's own. The per-tool mappings also take the name that a tool is offered as."""

    tool_names: Sequence[str] | None = None
    include: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    read_only: bool = False
    prefix: str = ""
    rename: Mapping[str, str] = field(default_factory=dict)
    safe_names: bool = False
    descriptions: Mapping[str, str] = field(default_factory=dict)
    fixed_arguments: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    retry: Sequence[str] = ()
    inputs_from_state: Mapping[str, Any] = field(default_factory=dict)
    outputs_to_state: Mapping[str, Any] = field(default_factory=dict)
    outputs_to_string: Mapping[str, Any] = field(default_factory=dict)

    superseded = frozenset[str]()
    """Left out in favour of others' tools of these names. It is no option, and the server need not have them."""

    def __post_init__(self) -> None:
        for name in LISTS:
            if isinstance(given := getattr(self, name), str):
                raise ValueError(f"{name} must be a list: write [{given!r}].")
            setattr(self, name, given if given is None else list(given))
        for name in BY_TOOL:
            if not isinstance(getattr(self, name), Mapping):
                raise ValueError(f"{name} must be a mapping whose keys are tool names.")
        checks = (check_inputs_from_state, check_outputs_to_state, check_outputs_to_string)
        for name, check in zip(MAPPINGS, checks, strict=True):
            for mapping in getattr(self, name).values():
                check(mapping, None)
        self.fixed_arguments = settings.adopted("", self.fixed_arguments)

    def offers(self, definition: Json) -> bool:
        name = definition["name"]
        return (
            (self.tool_names is None or name in self.tool_names)
            and (self.include is None or matches(name, self.include))
            and not matches(name, self.exclude)
            and name not in self.superseded
            and (not self.read_only or definition.get("annotations", {}).get("readOnlyHint") is True)
        )

    def tool_name(self, name: str) -> str:
        offered = self.prefixed(self.rename.get(name, name))
        return safe_name(offered) if self.safe_names else offered

    def prefixed(self, name: str) -> str:
        return self.prefix + ("" if self.prefix[-1:] in ("", "_", "-") else "__") + name

    def of_tool(self, option: str, name: str) -> Any:
        given = getattr(self, option)
        keys = (name, self.rename.get(name), self.tool_name(name)) if given else ()
        return next((given[key] for key in keys if key in given), None)

    def unmatched(self, names: Sequence[str]) -> Iterator[str]:
        """A warning for each name or glob that fits none of the server's tools."""
        for option in ("include", "exclude", "retry"):
            for glob in getattr(self, option) or ():
                if not any(matches(name, [glob]) for name in names):
                    yield f"{option} has {glob!r}, which matches no tool.{suggest(glob, names)}"
        for option in BY_TOOL:
            if keys := getattr(self, option).keys() - set(names):
                aliases = () if option == "rename" else (*self.rename.values(), *map(self.tool_name, names))
                for key in sorted(keys - set(aliases)):
                    yield f"{option} has {key!r}, which is no tool of this server.{suggest(key, names)}"

    def misfits(self, definition: Json) -> Iterator[str]:
        """A warning for each fixed argument that the tool lacks: misspelled, it leaves the real one to the model."""
        name, parameters = definition["name"], definition["inputSchema"].get("properties")
        for key in self.of_tool("fixed_arguments", name) or ():
            if isinstance(parameters, dict) and key not in parameters:
                yield f"fixed_arguments has {key!r}, which is no parameter of {name!r}.{suggest(key, parameters)}"

    def to_data(self) -> Json:
        default = Selection()
        data = {
            each.name: value
            for each in fields(self)
            if (value := getattr(self, each.name)) != getattr(default, each.name)
        }
        return {
            key: settings.saved("", value) if key == "fixed_arguments" else value
            for key, value in _handlers(data, serialize_callable).items()
        }

    @staticmethod
    def load_data(data: Json) -> Json:
        loaded = _handlers(data, deserialize_callable)
        return {key: settings.restored(value) if key == "fixed_arguments" else value for key, value in loaded.items()}


def _handlers(data: Json, convert: Any) -> Json:
    return {key: with_handlers(value, convert) if key.startswith("outputs_") else value for key, value in data.items()}
