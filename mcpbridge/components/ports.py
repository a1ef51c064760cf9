"""The named inputs and outputs of a component or a tool, whoever's it is."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, is_dataclass, replace
from functools import cached_property
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import BaseModel

from mcpbridge.components.component import INPUT_TYPES, OUTPUT_TYPES
from mcpbridge.components.port_types import NOTHING, as_schema, convertible
from mcpbridge.core.adapters import adapter_for
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.schema.reshaping import is_result_wrapper, map_subschemas
from mcpbridge.tools.outputs import is_result
from mcpbridge.tools.signatures.annotations import state_key_of, union_members
from mcpbridge.tools.signatures.result_keys import OutputKeys, ResultKeys
from mcpbridge.tools.signatures.signature import EMPTY, Parameter, Signature
from mcpbridge.tools.tool import Tool

RESULT = "result"
"""The one output of a step whose value has no keys."""
OPTIONAL: Any = object()
"""The default of an input that may be left out and has no value to show."""


@dataclass
class Input(Parameter):
    """`annotation` converts a value and `declared` is checked against connections."""

    declared: Any = EMPTY
    variadic: bool = False
    """It takes a list, with one `declared` item from each sender."""
    passes_default: bool = False
    """It reaches `run` through `**kwargs`, so Python will not fill in its default."""
    schema: Json | None = None
    """A tool's own schema for it, which is shown instead of one made from the annotation."""
    given_aliases: tuple[str, ...] | None = None
    """In place of the annotation's: those of a tool's parameter, or none where a mapping has renamed it."""

    @classmethod
    def typed(
        cls, name: str, declared: Any, default: Any = EMPTY, description: str | None = None, **how: Any
    ) -> "Input":
        wanted = list[declared] if how.get("variadic") else declared
        return cls(name, convertible(wanted), default, description, declared=declared, **how)

    @property
    def state_key(self) -> str | None:
        return super().state_key or state_key_of(self.declared)

    @property
    def aliases(self) -> tuple[str, ...]:
        return super().aliases if self.given_aliases is None else self.given_aliases

    @property
    def is_injected(self) -> bool:
        return self.is_a(Context) or self.takes_state or self.state_key is not None

    def for_model(self) -> "Input | None":
        """The input as a model may give it, or None if it is not for a model."""
        if self.schema is not None or self.annotation is EMPTY or self.is_injected or self.injection_fix:
            return self
        wanted = list[self.declared] if self.variadic else self.declared  # type: ignore[name-defined]
        annotation = convertible(wanted, for_model=True)
        if annotation is NOTHING:
            return None
        shown = replace(self, annotation=annotation)
        return shown if shown.required or annotation is Any or as_schema(annotation, self.names) else None


class Ports(Signature):
    """A signature with named outputs. `outputs` is None where they are not known until the step has run."""

    def __init__(
        self, inputs: Iterable[Input], outputs: Json | None, *, takes_any: bool = False, returns: Any = EMPTY
    ) -> None:
        self.all = {each.name: each for each in inputs}
        super().__init__(self.all.values(), takes_any=takes_any, returns=returns)
        self.inputs = {name: each for name, each in self.all.items() if not each.is_injected}
        self.declares_outputs = outputs is not None
        self.is_whole = outputs is None and _has_no_keys(returns)
        """Whether the whole value is the one output."""
        self.outputs = outputs
        if outputs is None:
            self.outputs = {RESULT: returns} if self.is_whole else _fields_of(returns)
        self.keeps_output_types = True
        """False where a library does not hold results to their declared types, so that we can promise no schema."""

    def for_model(self, kept: Collection[str]) -> "Ports":
        """Without the inputs that no model can give, but for the `kept` ones."""
        inputs = (each if name in kept else each.for_model() for name, each in self.all.items())
        outputs = self.outputs if self.declares_outputs else None
        shown = Ports(filter(None, inputs), outputs, takes_any=self.takes_any, returns=self.returns)
        shown.positional_only = self.positional_only
        return shown

    @cached_property
    def result_keys(self) -> ResultKeys:
        return OutputKeys(self.outputs or {}) if self.declares_outputs else super().result_keys

    def schema(self, owner: str, hidden: Collection[str] = ()) -> Json:
        given = {name: each for name, each in self.inputs.items() if each.schema is not None and name not in hidden}
        schema = super().schema(owner, {*hidden, *given})
        for each in given.values():
            schema["properties"][each.shown_name] = own = dict(each.schema or {})
            if "$defs" in own:
                schema.setdefault("$defs", {}).update(own.pop("$defs"))
            if each.required:
                schema.setdefault("required", []).append(each.shown_name)
        return schema

    def bind(self, function: Callable[..., Any], arguments: Json, context: Context) -> Callable[[], Any]:
        defaults = {
            name: each.default for name, each in self.inputs.items() if each.passes_default and not each.required
        }
        return super().bind(function, {**defaults, **arguments}, context)

    def outputs_in(self, value: Any) -> Mapping[str, Any]:
        """What a step returned, by output name."""
        if self.is_whole:
            return {RESULT: value}
        if isinstance(value, Mapping):
            return value
        if is_dataclass(value) or isinstance(value, BaseModel):
            return {name: getattr(value, name) for name in _fields_of(type(value)) or ()}
        return {RESULT: value}


def check_component(candidate: Any) -> None:
    name = type(candidate).__name__
    if isinstance(candidate, type):
        raise TypeError(f"Expected a component, not the class {candidate.__name__}. Write {candidate.__name__}().")
    if hasattr(candidate, "add_component"):
        raise TypeError(f"A {name} is not a component. Wrap it in a PipelineTool.")
    if not callable(getattr(candidate, "run", None)):
        hint = " Decorate a function with @tool." if inspect.isroutine(candidate) else ""
        raise TypeError(f"Expected a component, which is an object with a run method, not {name}.{hint}")


def ports_of(component: Any) -> Ports:
    adapted: Ports | None = adapter_for(type(component)).ports_of(component)
    if adapted is not None:
        return adapted
    signature = Signature.of(component.run)
    declared = getattr(component, INPUT_TYPES, None)
    inputs = [
        *(
            Input.typed(each.name, each.annotation, each.default, each.description, names=each.names)
            for each in signature.parameters.values()
        ),
        *(Input.typed(name, *rest, passes_default=True) for name, rest in (declared or {}).items()),
    ]
    holders = (component, component.run, getattr(component, "run_async", None))
    outputs = next((getattr(holder, OUTPUT_TYPES) for holder in holders if hasattr(holder, OUTPUT_TYPES)), None)
    ports = Ports(inputs, outputs, takes_any=signature.takes_any and declared is None, returns=signature.returns)
    ports.positional_only = signature.positional_only
    return ports


def joined_descriptions(inputs: Iterable[Input]) -> str | None:
    texts = ((each.schema or each.documented({})).get("description") for each in inputs)
    return " ".join(dict.fromkeys(filter(None, texts))) or None


def ports_of_tool(tool: Tool, step: str) -> Ports:
    """A tool converts its own arguments, so these inputs have no annotation."""
    schema, signature = tool.parameters, tool.call_signature
    inputs = []
    for name in dict.fromkeys([*schema.get("properties", ()), *schema.get("required", ())]):
        own, written = property_schema(schema, name, step), signature.parameters.get(signature.python_name(name))
        annotation = EMPTY if written is None else getattr(written, "declared", written.annotation)
        declared = own if annotation is EMPTY or getattr(written, "variadic", False) else annotation
        default = EMPTY if name in schema.get("required", ()) else own.get("default", OPTIONAL)
        inputs.append(
            Input(signature.python_name(name), EMPTY, default, declared=declared, schema=own, given_aliases=(name,))
        )
    takes_any = bool(schema.get("additionalProperties", "properties" not in schema and signature.takes_any))
    outputs, returns = None, signature.returns
    if isinstance(signature, Ports) and not signature.is_whole:
        outputs = signature.outputs
    elif _fields_of(returns) is None and not _has_no_keys(returns) and (promised := tool.output_schema):
        if is_result_wrapper(promised) and returns is EMPTY:
            returns = promised["properties"][RESULT]
        elif not promised.get("additionalProperties"):
            outputs = promised.get("properties")
    return Ports(inputs, outputs, takes_any=takes_any, returns=returns)


def property_schema(schema: Json, name: str, label: str) -> Json:
    """One property's schema, able to stand in another: what it refers to comes along as `$defs[label]`."""
    references = []

    def moved(node: Json) -> Json:
        if str(node.get("$ref")).startswith("#"):
            references.append(node["$ref"])
            node = {**node, "$ref": f"#/$defs/{label}{node['$ref'][1:]}"}
        return map_subschemas(node, moved)

    own = schema.get("properties", {}).get(name)
    own = moved(own) if isinstance(own, dict) else {}
    if not references:
        return own
    return {
        **own,
        "$defs": {label: moved({key: part for key, part in schema.items() if key not in ("$id", "$schema")})},
    }


def _fields_of(annotation: Any) -> Json | None:
    """The typed keys of a dataclass, a model or a TypedDict."""
    if not isinstance(annotation, type) or is_result(annotation):
        return None
    if issubclass(annotation, BaseModel):
        return {name: field.annotation for name, field in annotation.model_fields.items()}
    names = getattr(annotation, "__dataclass_fields__", None) or (
        issubclass(annotation, dict) and getattr(annotation, "__annotations__", None)
    )
    if not names:
        return None
    try:
        return {name: hint for name, hint in get_type_hints(annotation).items() if name in names}
    except NameError:
        return dict.fromkeys(names, Any)


def _has_no_keys(returns: Any) -> bool:
    """Whether a return type is known, and is not one whose keys or fields are the outputs."""
    if isinstance(returns, dict):
        return True
    if returns in (EMPTY, Any) or isinstance(returns, str) or _fields_of(returns) is not None:
        return False
    classes = [get_origin(member) or member for member in union_members(returns)]
    streams = any(hasattr(cls, "__next__") or hasattr(cls, "__anext__") for cls in classes) and get_args(returns)
    is_open = any(isinstance(cls, type) and (issubclass(cls, Mapping) or is_result(cls)) for cls in classes)
    return not streams and not is_open
