"""A function's parameters: their schema, and the conversion of JSON arguments to the types that they name."""

import inspect
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Self, Union, get_args, get_origin, get_type_hints

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import PydanticSerializationError, SchemaError, to_jsonable_python

from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import SchemaGenerationError, ToolArgumentError
from mcpbridge.core.state import State
from mcpbridge.core.text import suggest
from mcpbridge.tools.docstrings import parameter_descriptions
from mcpbridge.tools.type_schemas import SIMPLE_TYPES, adapter_for, schemas_of

EMPTY: Any = inspect.Parameter.empty


@dataclass
class Parameter:
    name: str
    annotation: Any = EMPTY
    default: Any = EMPTY
    """A value, a pydantic `Field`, or `EMPTY` where the parameter is required."""
    description: str | None = None

    def is_a(self, cls: type) -> bool:
        """Whether the annotation is `cls`, perhaps optional or annotated."""
        return cls in union_members(self.annotation)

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
            return adapter_for(annotation)
        except (PydanticUserError, SchemaError, TypeError, NameError):
            return None

    def documented(self, schema: Json) -> Json:
        """`schema` with this parameter's description and default."""
        extras = get_args(self.annotation)[1:] if get_origin(self.annotation) is Annotated else ()
        notes = [extra for extra in extras if isinstance(extra, str)]
        description = next(iter(notes), None) or (not self.is_simple and self.field.description) or self.description
        schema = {**schema, "description": description} if description else dict(schema)
        default = self.default if self.is_simple else self.field.default
        if not self.required and (self.is_simple or self.field.default_factory is None):
            try:
                schema["default"] = to_jsonable_python(default, inf_nan_mode="null")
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
        self.context_names = [name for name, parameter in self.parameters.items() if parameter.is_a(Context)]
        self.state_names = [name for name, parameter in self.parameters.items() if parameter.is_a(State)]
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
        made = cls(
            (
                Parameter(name, _resolved(parameter.annotation, function), parameter.default, described.get(name))
                for name, parameter in signature.parameters.items()
                if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
            ),
            takes_any=inspect.Parameter.VAR_KEYWORD in kinds.values(),
            returns=_resolved(signature.return_annotation, function),
        )
        made.positional_only = [name for name, kind in kinds.items() if kind is inspect.Parameter.POSITIONAL_ONLY]
        return made

    def schema(self, owner: str, hidden: Collection[str] = ()) -> Json:
        """The schema of the arguments that a model gives.

        Raises:
            ValueError: A parameter has no type.
            SchemaGenerationError: A type has no schema.
        """
        left_out = {*hidden, *self.context_names, *self.state_names}
        shown = [parameter for name, parameter in self.parameters.items() if name not in left_out]
        adapters = {}
        for parameter in shown:
            if parameter.annotation is EMPTY:
                raise ValueError(f"Parameter {parameter.name!r} of {owner!r} has no type. Add one, such as `: str`.")
            if parameter.adapter is None:
                raise _no_schema(owner, parameter)
            adapters[parameter.name] = parameter.adapter
        try:
            schema = schemas_of(adapters)
        except PydanticUserError as error:
            raise _no_schema(owner, next(each for each in shown if not _has_schema(each))) from error
        schema["properties"] = {each.name: each.documented(schema["properties"][each.name]) for each in shown}
        if required := [parameter.name for parameter in shown if parameter.required]:
            schema["required"] = required
        return schema

    def convert(self, arguments: Mapping[str, Any], unconverted: Collection[str] = ()) -> Json:
        """Turn JSON values into the dataclasses, models, enums and dates that the function expects."""
        converted = {}
        for name, value in arguments.items():
            parameter = self.parameters.get(name)
            if parameter is None:
                if not self.takes_any:
                    known = self.parameters.keys() - {*unconverted, *self.context_names, *self.state_names}
                    raise ToolArgumentError(f"there is no parameter {name!r}.{suggest(name, known)}")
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
        for name in self.state_names:
            arguments[name] = State() if context.state is None else context.state
        if self.positional_only:
            leading = [arguments.pop(name, self.parameters[name].default) for name in self.positional_only]
            return partial(function, *leading, **arguments)
        return partial(function, **arguments)


def union_members(annotation: Any) -> list[Any]:
    """The types that an annotation allows, with `Annotated` and unions taken apart."""
    origin = get_origin(annotation)
    if origin is Annotated:
        return union_members(get_args(annotation)[0])
    if origin in (Union, UnionType):
        return [member for choice in get_args(annotation) for member in union_members(choice)]
    return [annotation]


def _converted(parameter: Parameter, value: Any) -> Any:
    if parameter.adapter is None:
        return value
    try:
        return parameter.adapter.validate_python(value, strict=False)
    except ValidationError as error:
        problems = [
            f"{'.'.join(map(str, (parameter.name, *problem['loc'])))}: {problem['msg']}" for problem in error.errors()
        ]
        raise ToolArgumentError("; ".join(problems[:5])) from None


def _resolved(annotation: Any, function: Any) -> Any:
    """Evaluate one postponed annotation. One that names something unknown stays text, and spoils no other."""
    if annotation is EMPTY or (isinstance(annotation, type) and not get_args(annotation)):
        return annotation
    function = inspect.unwrap(function.func if isinstance(function, partial) else function)
    scope = getattr(function, "__globals__", None) or vars(sys.modules.get(function.__module__, inspect))
    nearby = inspect.getclosurevars(function).nonlocals if isinstance(annotation, str) and _closed(function) else {}
    try:
        holder = SimpleNamespace(__annotations__={"it": annotation})
        return get_type_hints(holder, scope, dict(nearby), include_extras=True)["it"]
    except (NameError, AttributeError, TypeError, SyntaxError):
        return annotation if isinstance(annotation, str) else repr(annotation)


def _closed(function: Any) -> bool:
    """Whether the function has enclosing variables, all of them bound by now."""
    try:
        return bool([cell.cell_contents for cell in getattr(function, "__closure__", None) or ()])
    except ValueError:
        return False


def _has_schema(parameter: Parameter) -> bool:
    try:
        return parameter.adapter is not None and bool(schemas_of({"it": parameter.adapter}))
    except PydanticUserError:
        return False


def _no_schema(owner: str, parameter: Parameter) -> SchemaGenerationError:
    if isinstance(parameter.annotation, str):
        fix = "Define or import that type at the top level of the module, before the tool."
    else:
        fix = "Use a JSON type, a dataclass or a pydantic model, or fill the parameter with inputs_from_state."
    return SchemaGenerationError(
        f"Parameter {parameter.name!r} of {owner!r} has no JSON Schema: its type is {parameter.annotation!r}. {fix}"
    )
