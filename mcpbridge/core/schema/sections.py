"""Checking a section of a config with a pydantic model. An error gives the key path, and never a value."""

import ast
import inspect
import json
import re
import textwrap
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    ValidationError,
    model_validator,
)
from pydantic_core import CoreSchema, ErrorDetails, PydanticCustomError

from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.text import shorten, suggest

ModelT = TypeVar("ModelT", bound=BaseModel)
_PROBLEMS = {
    "list_type": "must be a list",
    "dict_type": "must be a mapping of keys to values",
    "model_type": "must be a mapping of keys to values",
    "string_type": "must be text",
    "bool_type": "must be true or false",
    "bool_parsing": "must be true or false",
    "missing": "is missing",
    "too_short": "must not be empty",
    "string_too_short": "must not be empty",
}


def _as_text(value: Any) -> Any:
    if isinstance(value, int | float):
        return getattr(value, "spelling", None) or json.dumps(value)
    return value


def as_list(value: Any) -> Any:
    """Lets one name stand for a list of one."""
    return [value] if isinstance(value, str) else value


def as_json(value: Any) -> Any:
    """A copy that JSON can hold, with dates as text."""
    try:
        return json.loads(json.dumps(value, allow_nan=False, default=str))
    except ValueError:
        raise ValueError("JSON has no infinite or undefined number") from None


def not_a_flag(value: Any) -> Any:
    """Keeps `true` from being read as the number 1."""
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    return value


Name = Annotated[str, Field(min_length=1)]
Names = Annotated[list[Name], BeforeValidator(as_list, json_schema_input_type=list[str] | str)]
Value = Annotated[Any, AfterValidator(as_json)]
Text = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float | bool)]
Globs = Annotated[list[str], BeforeValidator(as_list, json_schema_input_type=list[str] | str)]


def _attribute_docstrings(cls: type) -> Iterator[tuple[str, str]]:
    try:
        definition: Any = ast.parse(textwrap.dedent(inspect.getsource(cls))).body[0]
    except OSError:  # it was made by `create_model`
        return
    for statement, following in pairwise(definition.body):
        match statement, following:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(docstring))):
                yield name, inspect.cleandoc(docstring)


class Section(BaseModel):
    # No docstring, which would become the description of each subclass that has none.
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True, defer_build=True)

    null_has_a_meaning: ClassVar[tuple[str, ...]] = ()
    """Any other key with nothing after it, as when its lines are commented out, is as good as absent."""
    null_is_refused: ClassVar[bool] = False
    """For a section in which an absent key allows more."""

    @classmethod
    def known_keys(cls) -> list[str]:
        """The keys as a file spells them."""
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: CoreSchema, handler: GetJsonSchemaHandler) -> Json:
        """A key's docstring describes it. `use_attribute_docstrings` would read them at import, and slow each start."""
        schema = handler(core_schema)
        properties = handler.resolve_ref_schema(schema).get("properties", {})
        for owner in cls.__mro__[: cls.__mro__.index(Section)]:
            for name, docstring in _attribute_docstrings(owner):
                if name in cls.model_fields:
                    properties.get(cls.model_fields[name].alias or name, {}).setdefault("description", docstring)
        return schema

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        known = cls.known_keys()
        extra = cls.model_config.get("extra")
        kept = {}
        for key, value in data.items():
            if value is None and cls.null_is_refused and key in known:
                raise _fault_at(key, "is empty. Fill it in or remove it.")
            if key not in known and extra == "forbid":
                hint = suggest(str(key), known) or f" The keys here are {', '.join(known)}."
                raise _fault_at(key, f"is not a known key.{hint}")
            is_passed_on = key not in known and extra == "allow"
            if value is not None or is_passed_on or key in cls.null_has_a_meaning:
                kept[key] = value
        return kept


def validated(model: type[ModelT], data: Any, place: str, spelled: Mapping[str, str] | None = None) -> ModelT:
    """`data` as an instance of `model`.

    Args:
        model: What the data must fit.
        data: Plain values, as read from a file.
        place: The key path of `data`, with which an error begins.
        spelled: What the file calls the keys that were renamed since.

    Raises:
        ConfigError: For the first fault.
    """
    try:
        return model.model_validate(data)
    except ValidationError as invalid:
        fault = invalid.errors(include_input=False)[0]
    raise ConfigError(_explained(fault, place, spelled or {}))


def key_path(place: str, key: int | str) -> str:
    """`place`, one key or index further in."""
    if isinstance(key, int):
        return f"{place}[{key}]"
    return f"{place}.{shown_key(key)}" if place else shown_key(key)


def shown_key(key: str) -> str:
    """A key that is safe to show: with a colon or a space forgotten, a secret becomes part of its key."""
    return re.sub(r"(?s)([=:]).+", r"\1...", shorten(key, 80))


def _fault_at(key: object, problem: str) -> PydanticCustomError:
    return PydanticCustomError("key", "{problem}", {"key": str(key), "problem": problem})


def _explained(fault: ErrorDetails, place: str, spelled: Mapping[str, str]) -> str:
    keys = list(fault["loc"])
    if fault["type"] == "key":
        keys.append(fault["ctx"]["key"])
    if keys:
        keys[0] = spelled.get(str(keys[0]), keys[0])
    if keys[-1:] == ["[key]"]:
        keys[-2:] = [str(keys[-2])]
        problem = "is a key, and must be text. Put it in quotes"
    else:
        problem = _PROBLEMS.get(fault["type"]) or re.sub(r"^(Input should|Value error, it must)", "must", fault["msg"])
    for key in keys:
        place = key_path(place, key)
    joint = " " if problem.startswith(("must", "is ")) else ": "
    ending = "" if problem.endswith((".", "?")) else "."
    return f"{place}{joint}{problem.removeprefix('Value error, ')}{ending}"
