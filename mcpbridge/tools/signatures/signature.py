"""A function's parameters: their schema, and the conversion of JSON arguments to the types that they name."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, partial
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import AliasChoices, AliasPath, PydanticUserError, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import PydanticSerializationError, SchemaValidator, to_jsonable_python

from mcpbridge.core import adapters
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import SchemaGenerationError, ToolArgumentError
from mcpbridge.core.schema.validation import require_json
from mcpbridge.core.state import FromState, State
from mcpbridge.core.text import shorten, suggest
from mcpbridge.tools.signatures.annotations import (
    Names,
    extras_of,
    is_callback,
    local_names,
    note_of,
    only_types,
    or_none,
    resolved,
    state_key_of,
    streams,
    union_members,
)
from mcpbridge.tools.signatures.docstrings import parameter_descriptions
from mcpbridge.tools.signatures.result_keys import ResultKeys
from mcpbridge.tools.signatures.type_schemas import NO_SCHEMA, SIMPLE_TYPES, adapter_for, schemas_of
from mcpbridge.tools.signatures.typed_dicts import unpacked_keywords
from mcpbridge.tools.signatures.unions import converter_of, without_labels

EMPTY: Any = inspect.Parameter.empty
_LEFT_OUT = object()  # the default of a keyword that may be missing
_FOR_METHOD = "If this is a method, leave it undecorated and write tool(instance.method)."


@dataclass
class Parameter:
    name: str
    annotation: Any = EMPTY
    default: Any = EMPTY
    """A value, a pydantic `Field`, or `EMPTY` where the parameter is required."""
    description: str | None = None
    names: Names | None = None
    """Types from the function's surroundings, which the annotation's own fields may name."""

    def is_a(self, cls: type) -> bool:
        """Whether the annotation is `cls`, perhaps optional or annotated."""
        return cls in union_members(self.annotation)

    @property
    def state_key(self) -> str | None:
        """The key that its annotation's `FromState` names."""
        if isinstance(self.default, FromState):
            raise ValueError(f"FromState goes in the type: write {self.name}: Annotated[T, {self.default!r}].")
        return state_key_of(self.annotation)

    @property
    def state_view(self) -> Callable[[State], Any] | None:
        """If it is typed as another library's State, what makes ours look like that."""
        if self.is_simple or self.is_a(State):
            return None
        views = (adapters.adapter_for(member).state_view(member) for member in union_members(self.annotation))
        return next(filter(None, views), None)

    @property
    def takes_state(self) -> bool:
        return self.is_a(State) or self.state_view is not None

    @property
    def injection_fix(self) -> str | None:
        """If only another library's server could fill it, what to write instead."""
        is_plain = self.is_simple and (self.default is EMPTY or type(self.default) in SIMPLE_TYPES)
        if is_plain or self.is_a(Context) or self.state_key is not None:
            return None
        marks = [extra if isinstance(extra, type) else type(extra) for extra in extras_of(self.annotation)]
        types = [get_origin(member) or member for member in union_members(self.annotation)]
        fixes = (adapters.adapter_for(cls).injection_fix(cls) for cls in (*types, *marks, type(self.default)))
        return next(filter(None, fixes), None)

    @property
    def aliases(self) -> tuple[str, ...]:
        """The names that a pydantic `Field` gives it. A model is shown the first."""
        for field in (self.default, *reversed(extras_of(self.annotation))):
            if isinstance(field, FieldInfo) and (alias := field.validation_alias or field.alias):
                choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
                paths = [each.path if isinstance(each, AliasPath) else [each] for each in choices]
                return tuple(str(path[0]) for path in paths if len(path) == 1)
        return ()

    @cached_property
    def spellings(self) -> tuple[str, ...]:
        """Every name that it is given under, beginning with the one that a model is shown."""
        return (*self.aliases, self.name)

    @property
    def shown_name(self) -> str:
        return self.spellings[0]

    @cached_property
    def field(self) -> FieldInfo:
        annotation = Any if self.annotation is EMPTY else self.annotation
        if self.default is EMPTY:
            return FieldInfo.from_annotation(annotation)
        return FieldInfo.from_annotated_attribute(annotation, self.default)

    @property
    def required(self) -> bool:
        if isinstance(self.default, FieldInfo) or get_origin(self.annotation) is Annotated:
            return self.field.is_required()
        return self.default is EMPTY

    @cached_property
    def is_simple(self) -> bool:
        return any(self.annotation is cls for cls in SIMPLE_TYPES) and not isinstance(self.default, FieldInfo)

    @cached_property
    def adapter(self) -> TypeAdapter[Any] | None:
        """None for a type that pydantic cannot handle: such a value is passed as it came."""
        if self.is_simple:
            return adapter_for(self.annotation)
        if self.annotation is EMPTY or isinstance(self.annotation, str):
            return None
        annotation = (
            Annotated[self.annotation, self.default] if isinstance(self.default, FieldInfo) else self.annotation
        )
        try:
            return adapter_for(annotation, self.names)
        except NO_SCHEMA:
            return None

    @cached_property
    def converter(self) -> TypeAdapter[Any] | SchemaValidator | None:
        return None if self.adapter is None else converter_of(self.adapter)

    @cached_property
    def literal_members(self) -> list[Enum]:
        """The members in `Literal[Color.RED]`, which pydantic advertises by value and accepts only as themselves."""
        literals = [member for member in union_members(self.annotation) if get_origin(member) is Literal]
        return [choice for literal in literals for choice in get_args(literal) if isinstance(choice, Enum)]

    def documented(self, schema: Json) -> Json:
        """`schema` with this parameter's description and default."""
        description = note_of(self.annotation) or (not self.is_simple and self.field.description) or self.description
        schema = {**schema, "description": description} if description else dict(schema)
        default = self.default if self.is_simple else self.field.default
        if not self.required and (self.is_simple or self.field.default_factory is None):
            try:
                schema["default"] = to_jsonable_python(default)
                require_json(schema["default"])
            except (PydanticSerializationError, ValueError):
                schema.pop("default", None)
        return schema


class Signature:
    """The parameters that a tool's function takes."""

    def __init__(self, parameters: Iterable[Parameter], *, takes_any: bool = False, returns: Any = EMPTY) -> None:
        self.parameters = {parameter.name: parameter for parameter in parameters}
        self.takes_any = takes_any
        self.returns = returns
        self.positional_only: list[str] = []
        self.takes_positional = False
        self.names: Names = {}
        self.context_names = [name for name, parameter in self.parameters.items() if parameter.is_a(Context)]
        self.state_names = [name for name, parameter in self.parameters.items() if parameter.takes_state]
        self._state_views = {name: self.parameters[name].state_view for name in self.state_names}
        self.aliases = _aliases(self.parameters)
        """By alias, the parameter's Python name."""
        self.inputs_from_state = _inputs_from_state(self.parameters.values())
        """`{State key: parameter}`, for the parameters that are marked with `FromState`."""
        self._field_defaults = [
            parameter
            for parameter in self.parameters.values()
            if (parameter.default is EMPTY or isinstance(parameter.default, FieldInfo)) and not parameter.required
        ]

    @classmethod
    def of(cls, function: Callable[..., Any]) -> Self:
        try:
            signature = inspect.signature(function)
        except ValueError:  # some builtins have none
            return cls([], takes_any=True)
        described = parameter_descriptions(function)
        kinds = {name: parameter.kind for name, parameter in signature.parameters.items()}
        nearby = local_names(function)
        types = only_types(nearby)
        fixed = function.keywords if isinstance(function, partial) else ()  # often credentials, and no model's business

        def annotation_of(parameter: inspect.Parameter) -> Any:
            annotation, default = resolved(parameter.annotation, function, nearby), parameter.default
            is_none = (default.default if isinstance(default, FieldInfo) else default) is None
            return or_none(annotation) if is_none and annotation is not EMPTY else annotation

        parameters, takes_any = [], False
        for name, each in signature.parameters.items():
            if each.kind is each.VAR_KEYWORD:
                keywords = [
                    Parameter(key, hint, EMPTY if required else _LEFT_OUT, described.get(key), types)
                    for key, hint, required in unpacked_keywords(annotation_of(each), types)
                ]
                parameters += keywords
                takes_any = not keywords
            elif each.kind is not each.VAR_POSITIONAL:
                parameters.append(Parameter(name, annotation_of(each), each.default, described.get(name), types))
        made = cls(
            (each for each in parameters if each.name not in fixed),
            takes_any=takes_any,
            # A generator's annotation is about its chunks, and says little of the value that they come to.
            returns=Any if streams(function) else resolved(signature.return_annotation, function, nearby),
        )
        made.names = types
        made.takes_positional = inspect.Parameter.VAR_POSITIONAL in kinds.values()
        made.positional_only = [name for name, kind in kinds.items() if kind is inspect.Parameter.POSITIONAL_ONLY]
        return made

    @cached_property
    def result_keys(self) -> ResultKeys:
        return ResultKeys(Any if self.returns is EMPTY else self.returns, self.names)

    def refuse_injections(self, owner: str, hidden: Collection[str] = ()) -> None:
        """Raises ValueError for a parameter that another library would have filled, which a model must never set."""
        for name, parameter in self.parameters.items():
            if name not in hidden and (fix := parameter.injection_fix):
                raise ValueError(f"Parameter {name!r} of {owner!r} is one that mcpbridge cannot fill. {fix}")

    def python_name(self, name: str) -> str:
        return self.aliases.get(name, name)

    def spellings(self, name: str) -> tuple[str, ...]:
        """Every name of the parameter that has this one."""
        parameter = self.parameters.get(self.python_name(name))
        return (name,) if parameter is None else parameter.spellings

    def respelled(self, arguments: Mapping[str, Any], wanted: Collection[str]) -> Json:
        """The arguments, each under whichever of its names is among the `wanted` ones.

        Raises:
            ToolArgumentError: A parameter is given under two names.
        """
        given_as: dict[str, str] = {}
        for given in arguments:
            name = next((each for each in self.spellings(given) if each in wanted), given)
            if given_as.setdefault(name, given) != given:
                raise ToolArgumentError(f"{given_as[name]!r} and {given!r} are the same parameter. Give one.")
        return {name: arguments[given] for name, given in given_as.items()}

    def schema(self, owner: str, hidden: Collection[str] = ()) -> Json:
        """The schema of the arguments that a model gives.

        Raises:
            ValueError: A parameter has no type, or is for another library to fill.
            SchemaGenerationError: A type has no schema.
        """
        self.refuse_injections(owner, hidden)
        left_out = {*hidden, *self.context_names, *self.state_names, *self.inputs_from_state.values()}
        left_out.update(name for name, it in self.parameters.items() if not it.required and is_callback(it.annotation))
        shown = [parameter for name, parameter in self.parameters.items() if name not in left_out]
        typed = {}
        for parameter in shown:
            if parameter.annotation is EMPTY:
                fix = _FOR_METHOD if parameter.name in ("self", "cls") else "Add one, such as `: str`."
                raise ValueError(f"Parameter {parameter.name!r} of {owner!r} has no type. {fix}")
            if parameter.adapter is None:
                raise _no_schema(owner, parameter)
            typed[parameter.name] = parameter.adapter
        try:
            schema = schemas_of(typed)
        except PydanticUserError as error:
            raise _no_schema(owner, next(each for each in shown if not _has_schema(each))) from error
        schema["properties"] = {each.shown_name: each.documented(schema["properties"][each.name]) for each in shown}
        if required := [parameter.shown_name for parameter in shown if parameter.required]:
            schema["required"] = required
        return schema

    def required_state(self) -> dict[str, str]:
        """The part of `inputs_from_state` that the function cannot run without."""
        return {key: name for key, name in self.inputs_from_state.items() if self.parameters[name].required}

    def convert(self, arguments: Mapping[str, Any], unconverted: Collection[str] = ()) -> Json:
        """Turn JSON values into the dataclasses, models, enums and dates that the function expects."""
        if not self.parameters and self.takes_any:
            return dict(arguments)
        if self.aliases:
            arguments = self.respelled(arguments, self.parameters)
        converted = {}
        for name, value in arguments.items():
            parameter = self.parameters.get(name)
            if parameter is None:
                if not self.takes_any:
                    known = self.parameters.keys() - {*unconverted, *self.context_names, *self.state_names}
                    hint = suggest(str(name), [self.parameters[each].shown_name for each in known])
                    raise ToolArgumentError(f"there is no parameter {shorten(str(name))!r}.{hint}")
            elif type(value) is not parameter.annotation or not parameter.is_simple:
                value = value if name in unconverted else _converted(parameter, value)
            converted[name] = value
        for parameter in self._field_defaults:
            if parameter.name not in converted:
                converted[parameter.name] = parameter.field.get_default(call_default_factory=True)
        return converted

    def bind(self, function: Callable[..., Any], arguments: Json, context: Context) -> Callable[[], Any]:
        """`function` ready to run, with its Context and State parameters filled."""
        for name in self.context_names:
            arguments[name] = context
        for name, view in self._state_views.items():
            state = State() if context.state is None else context.state
            arguments[name] = state if view is None else view(state)
        if self.positional_only:
            leading = [arguments.pop(name, self.parameters[name].default) for name in self.positional_only]
            if missing := [name for name, value in zip(self.positional_only, leading, strict=True) if value is EMPTY]:
                raise ToolArgumentError(f"{missing[0]!r} is required.")
            return partial(function, *leading, **arguments)
        return partial(function, **arguments)


def _aliases(parameters: Mapping[str, Parameter]) -> dict[str, str]:
    owners = {name: name for name in parameters}
    for name, parameter in parameters.items():
        for alias in parameter.spellings:
            if owners.setdefault(alias, name) != name:
                raise ValueError(f"{owners[alias]!r} and {name!r} would both be called {alias!r}. Change an alias.")
    return {alias: name for alias, name in owners.items() if alias != name}


def _inputs_from_state(parameters: Iterable[Parameter]) -> dict[str, str]:
    mapping: dict[str, str] = {}
    for parameter in parameters:
        key = parameter.state_key
        if key is not None and mapping.setdefault(key, parameter.name) != parameter.name:
            raise ValueError(f"{mapping[key]!r} and {parameter.name!r} both take the State key {key!r}. Keep one.")
    return mapping


def _converted(parameter: Parameter, value: Any) -> Any:
    if parameter.converter is None:
        if isinstance(value, str | int | float) and is_callback(parameter.annotation):
            raise ToolArgumentError(f"{parameter.name!r} takes a function, which only a program can give.")
        return value
    try:
        return parameter.converter.validate_python(value, strict=False)
    except ValidationError as error:
        for member in parameter.literal_members:
            if member.value == value:
                return member
        # In a union, the author's own validator says more than the members that the value was never meant for.
        problems = sorted(error.errors(), key=lambda each: each["type"] not in ("value_error", "assertion_error"))
        worded = [
            f"{'.'.join([parameter.shown_name, *without_labels(each['loc'])])}: {each['msg']}" for each in problems[:5]
        ]
        raise ToolArgumentError("; ".join(worded)) from None


def _has_schema(parameter: Parameter) -> bool:
    try:
        return parameter.adapter is not None and bool(schemas_of({"it": parameter.adapter}))
    except PydanticUserError:
        return False


def _no_schema(owner: str, parameter: Parameter) -> SchemaGenerationError:
    if isinstance(parameter.annotation, str):
        fix = "Define or import that type before the tool, and not only under TYPE_CHECKING."
    elif any(getattr(rule, "pattern", None) for rule in parameter.field.metadata):
        fix = "If its pattern looks ahead or behind, which pydantic's engine cannot, give it as re.compile(...)."
    else:
        fix = "Use a JSON type, a dataclass or a pydantic model, or fill it with FromState or inputs_from_state."
    return SchemaGenerationError(
        f"Parameter {parameter.name!r} of {owner!r} has no JSON Schema: its type is {parameter.annotation!r}. {fix}"
    )
