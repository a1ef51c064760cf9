"""Signatures and types as a reader would write them."""

import inspect
import re
import typing
from inspect import Parameter
from typing import Any

from mcpbridge import CallNext, Middleware
from mcpbridge.core.content import Content
from tests.promises.surface import parameters_of, unpacked_keywords

_WIDTH = 80
_MODULE = re.compile(r"\b(?:[a-z_][a-z_0-9]*\.)+(?=[A-Za-z_])")
_FORWARD_REFERENCE = re.compile(r"ForwardRef\('(.*?)'\)")


def parameters(function: Any) -> list[Parameter]:
    """Those of a class's constructor or of a function. Overloads say more than their implementation."""
    found = {each.name: each for each in parameters_of(function)}
    for overload in typing.get_overloads(function) if inspect.isfunction(function) else ():
        for each in parameters_of(overload):
            if each.name not in found or each.kind is each.VAR_KEYWORD:
                found[each.name] = each
    return sorted(found.values(), key=lambda each: each.kind)


def unpacked(parameter: Parameter) -> list[Parameter]:
    """The keywords that `**options: Unpack[...]` stands for."""
    keywords = unpacked_keywords(parameter.annotation)
    return [Parameter(name, Parameter.KEYWORD_ONLY, default=..., annotation=kind) for name, kind in keywords.items()]


def default_when_absent(option: Parameter) -> Any:
    """A TypedDict holds no defaults. Ours are off or None wherever the type allows that."""
    if option.annotation is bool:
        return False
    return None if type(None) in typing.get_args(option.annotation) else ...


def call_text(name: str, shown: list[Parameter], result: Any = Parameter.empty) -> str:
    parts = []
    for each in shown:
        if each.kind is each.KEYWORD_ONLY and "*" not in parts:
            parts.append("*")
        stars = "**" if each.kind is each.VAR_KEYWORD else ""
        default = "" if each.default is each.empty else f"={default_text(each.default)}"
        parts.append(f"{stars}{each.name}{default}")
    arrow = "" if result in (Parameter.empty, None, "None", Any) else f" -> {type_text(result)}"
    line = f"{name}({', '.join(parts)}){arrow}"
    if len(line) <= _WIDTH or not parts:
        return line
    return "\n".join([f"{name}(", *(f"    {part}," for part in parts), f"){arrow}"])


def default_text(value: Any) -> str:
    return repr(value) if isinstance(value, str | int | float | tuple | None) else "..."


def type_text(annotation: Any, *, keeps_aliases: bool = True) -> str:
    if annotation is Parameter.empty:
        return ""
    text = _spelled_out(annotation)
    aliases = {"Middleware": Middleware, "CallNext": CallNext, "Content": Content} if keeps_aliases else {}
    for name, alias in aliases.items():
        text = text.replace(_spelled_out(alias), name)
    return text


def _spelled_out(annotation: Any) -> str:
    if isinstance(annotation, str):
        return _MODULE.sub("", annotation)
    if typing.get_origin(annotation) is typing.Union:
        return " | ".join(map(_spelled_out, typing.get_args(annotation)))
    text = _FORWARD_REFERENCE.sub(r"\1", inspect.formatannotation(annotation))
    return re.sub(r"[~+](?=[A-Z])", "", _MODULE.sub("", text)).replace("NoneType", "None")
