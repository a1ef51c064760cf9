"""What an item of a config's `middleware` may say. A built-in one's options are its own dataclass fields."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

from pydantic import BeforeValidator, ConfigDict, Field, create_model

from mcpbridge.core.content import Json
from mcpbridge.core.schema.sections import Name, Names, Section, Value, not_a_flag
from mcpbridge.core.text import suggest
from mcpbridge.invoker.middleware.approval import Approval
from mcpbridge.invoker.middleware.audit import Audit
from mcpbridge.invoker.middleware.base import ScopedMiddleware
from mcpbridge.invoker.middleware.rate_limit import RateLimit
from mcpbridge.invoker.middleware.retry import Retry
from mcpbridge.invoker.middleware.rules import Rules
from mcpbridge.invoker.middleware.size_cap import SizeCap
from mcpbridge.invoker.middleware.timeout import Timeout
from mcpbridge.tools.signatures.docstrings import parameter_descriptions


@dataclass(frozen=True)
class BuiltIn:
    """A middleware that ships."""

    name: str
    cls: type[ScopedMiddleware]
    description: str
    """For editors."""
    needs_tools: bool = False

    @property
    def path_options(self) -> list[str]:
        """The options that name a file, and so start beside the config and may hold variables."""
        return [name for name, hint in get_type_hints(self.cls).items() if _admits(hint, os.PathLike)]


_TABLE = (
    BuiltIn("approval", Approval, "Asks the caller's user before a call, and refuses if it cannot."),
    BuiltIn("audit", Audit, "Appends one JSON line per call to a file, or to stderr."),
    BuiltIn("rate_limit", RateLimit, "Lets so many calls start in so many seconds."),
    BuiltIn("retry", Retry, "Runs a failed call again, for tools that may run twice.", needs_tools=True),
    BuiltIn("rules", Rules, "Runs a call only if JMESPath expressions are true of its arguments."),
    BuiltIn("size_cap", SizeCap, "Cuts long results."),
    BuiltIn("timeout", Timeout, "Cancels a call that takes too long."),
)
BUILT_IN = {each.name: each for each in _TABLE}


class ToolScope(Section):
    tools: Names | None = None
    """Globs of the served names that it applies to. By default, all."""


class ImportedSpec(Section):
    """Your own middleware. The other keys are its options: a class gets them once, and a function at each call."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Value]

    use: Name
    """A class or an async function, as `package.module:name`, or as `file.py:name` beside the config file."""


class MiddlewareEntry(Section):
    """One item, however it was written."""

    built_in: str | None = None
    use: str | None = None
    options: Json = Field(default={}, repr=False)


def unknown_roles(entries: Sequence[MiddlewareEntry], auth: Any) -> Iterator[str]:
    """A warning for each role that a rule names and nobody can have: misspelled, it leaves its holders unchecked."""
    roles = auth.get("roles") if isinstance(auth, dict) else None
    known = list(roles) if isinstance(roles, dict) else []
    for index, entry in enumerate(entries):
        named = [*entry.options.get("roles", ()), *entry.options.get("except_roles", ())] if entry.built_in else []
        for role in named:
            if role not in known:
                yield f"middleware[{index}] has the role {role!r}, which is not in auth.roles.{suggest(role, known)}"


def options_model(built_in: BuiltIn) -> type[ToolScope]:
    """The model of its options. A field that takes a function is left out, since a file cannot give one."""
    hints = get_type_hints(built_in.cls)
    options: Json = {}
    for each in fields(built_in.cls):
        if not each.init or each.name == "tools" or _admits(hints[each.name], Callable):
            continue
        kind = _in_a_file(hints[each.name])
        if each.default is MISSING and each.default_factory is MISSING:
            options[each.name] = (kind, ...)
        else:
            options[each.name] = (kind | None, None)  # the middleware has its own default
    if built_in.needs_tools:
        options["tools"] = (Names, Field(description="Globs of the served names that it applies to."))
    return create_model(f"{built_in.cls.__name__}Spec", __base__=ToolScope, __doc__=built_in.description, **options)


def describe_options(definitions: Json) -> None:
    """Give a JSON Schema's built-in middleware the descriptions and defaults that their classes have."""
    for name, built_in in BUILT_IN.items():
        definitions[_NamedSpec.__name__]["properties"][name]["description"] = built_in.description
        options = definitions[_OPTIONS[name].__name__]["properties"]
        descriptions = parameter_descriptions(built_in.cls)
        for each in fields(built_in.cls):
            if each.name in options and each.name != "tools":
                options[each.name]["description"] = descriptions.get(each.name, "")
                if isinstance(each.default, int | float):
                    options[each.name]["default"] = each.default


def _admits(hint: Any, kind: Any) -> bool:
    return any((get_origin(each) or each) is kind for each in (hint, *get_args(hint)))


def _in_a_file(hint: Any) -> Any:
    if _admits(hint, os.PathLike):
        return Name
    if _admits(hint, Sequence):
        return Names
    if hint is float:
        return Annotated[float, BeforeValidator(not_a_flag)]
    if get_origin(hint) is Mapping:
        return dict[str, _in_a_file(get_args(hint)[1])]  # type: ignore[misc]
    return hint


_OPTIONS = {name: options_model(built_in) for name, built_in in BUILT_IN.items()}
_BY_NAME: Json = {name: (model | None, None) for name, model in _OPTIONS.items()}
_NamedSpec: Any = create_model(
    "MiddlewareSpec",
    __base__=Section,
    __doc__="One built-in middleware by name, with its options.",
    __cls_kwargs__={"json_schema_extra": {"minProperties": 1, "maxProperties": 1}},
    **_BY_NAME,
)
_BARE_NAMES = tuple(
    name for name, model in _OPTIONS.items() if not any(each.is_required() for each in model.model_fields.values())
)


def _as_entry(item: Any) -> MiddlewareEntry:
    if isinstance(item, str):
        item = {item: None}
    if isinstance(item, dict) and "use" in item:
        spec = ImportedSpec.model_validate(item)
        return MiddlewareEntry(use=spec.use, options=spec.model_extra or {})
    if not isinstance(item, dict) or len(item) != 1:
        raise ValueError(
            "it must be one name with its options under it, as in {audit: {path: calls.jsonl}}, "
            "or {use: package.module:Class} with its options beside it"
        )
    ((name, options),) = item.items()
    if options is None:
        options = {}
    if isinstance(options, dict):  # even an unknown key is absent if it has nothing after it
        options = {key: value for key, value in options.items() if value is not None}
    checked = _NamedSpec.model_validate({name: options})
    return MiddlewareEntry(built_in=name, options=getattr(checked, name).model_dump(exclude_none=True))


MiddlewareItem = Annotated[
    MiddlewareEntry,
    BeforeValidator(_as_entry, json_schema_input_type=_NamedSpec | ImportedSpec | Literal[_BARE_NAMES]),
]
