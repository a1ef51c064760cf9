"""A JMESPath expression in a config: a chain's `{from: ...}`, over `input` and the steps' values, or a rule."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import jmespath
from jmespath import functions
from jmespath.exceptions import JMESPathError
from jmespath.visitor import TreeInterpreter

from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError, ToolInvocationError
from mcpbridge.core.text import shorten, suggest

INPUT = "input"
_LONGEST = 1000
# In these, only the first operand reads from the top. The others read from its result.
_RELATIVE = {"subexpression", "index_expression", "projection", "value_projection", "filter_projection", "pipe"}


class Functions(functions.Functions):
    @functions.signature({"types": []})
    def _func_from_json(self, value: Any) -> Any:
        """What is data already stays so: a server's next version may give structured content for its JSON text."""
        return json.loads(value) if isinstance(value, str) else value


_OPTIONS = jmespath.Options(custom_functions=Functions())


class Read(NamedTuple):
    """One place that an expression takes a value from."""

    path: tuple[str, ...]
    """The keys that it follows from the top, as far as they are plain."""
    is_result: bool
    """What is there is passed on as it is."""
    has_fallback: bool


class Expression:
    """One compiled expression.

    Args:
        text: As it is written.
        place: Its key path, with which errors begin.

    Raises:
        ConfigError: It could never run.
    """

    functions: type[Functions] = Functions
    example = "input.path"

    def __init__(self, text: Any, place: str) -> None:
        self.text, self.place = text, place
        if not isinstance(text, str) or not 0 < len(text) <= _LONGEST:
            raise ConfigError(
                f"{place} must be a JMESPath expression of up to {_LONGEST} characters, like {self.example}."
            )
        try:
            self._compiled = jmespath.compile(text)
            tree: Any = self._compiled.parsed
            _check_functions(tree, self.functions.FUNCTION_TABLE)
            self.reads = list(_reads(tree, True, False))
        except (ValueError, RecursionError) as error:
            reason = str(error).partition("\n")[0].removesuffix(", for expression:").rstrip(":.")
            hint = ' Put a name that has a hyphen in double quotes: "my-step".id.' if "-" in text else ""
            if not set(text).isdisjoint("\u00a0\u2018\u2019\u201c\u201d"):
                hint = " It has a no-break space or curly quotes, as in text from a web page. Type plain ones."
            raise ConfigError(f"{place}: {shorten(text)!r} is not valid JMESPath ({reason}).{hint}") from None

    def evaluate(self, values: Json, interpreter: TreeInterpreter | None = None) -> Any:
        """Its value over those values. Raises ToolInvocationError if a function refuses one."""
        try:
            return (interpreter or TreeInterpreter(_OPTIONS)).visit(self._compiled.parsed, values)
        except (ValueError, TypeError, RecursionError) as error:
            # JMESPath's own wording quotes the value, which is what a chain keeps from the model.
            name = getattr(error, "function_name", None)
            reason = f"{name}() was given the wrong type" if isinstance(error, JMESPathError) and name else error
            raise ToolInvocationError(f"{self.text!r} cannot be worked out: {reason}.") from None

    def why_null(self, values: Json) -> str:
        """A sentence about the first key that is not there, with a leading space; empty if that is not why."""
        for read in (each for each in self.reads if not each.has_fallback):
            value: Any = values
            for depth, key in enumerate(read.path):
                holder = ".".join(read.path[:depth])
                if isinstance(value, str):
                    return f" {holder} is text. If that text is JSON, write from_json({holder}).{key}."
                if not isinstance(value, dict) or key not in value:
                    return f" {holder} has no {key!r}.{suggest(key, value) if isinstance(value, dict) else ''}"
                value = value[key]
        return ""


def _reads(node: Json, is_result: bool, has_fallback: bool) -> Iterator[Read]:
    kind, children = node["type"], node["children"]
    path, is_whole = _path(node)
    if is_whole:
        yield Read(path, is_result, has_fallback)
    elif path:
        yield Read(path, False, has_fallback)
    elif kind in _RELATIVE:
        yield from _reads(children[0], False, has_fallback)
    elif kind == "or_expression" or (kind == "function_expression" and node["value"] == "not_null"):
        for child in children:
            yield from _reads(child, is_result, has_fallback or child is not children[-1])
    elif kind != "expref":
        for child in children:
            yield from _reads(child, False, has_fallback)


def _path(node: Json) -> tuple[tuple[str, ...], bool]:
    """The plain keys that an expression begins with, and whether that is all there is to it."""
    if node["type"] == "field":
        return (node["value"],), True
    if node["type"] in ("current", "identity"):
        return (), True
    if node["type"] not in ("subexpression", "pipe"):
        return (), False
    path: tuple[str, ...] = ()
    for more, is_whole in map(_path, node["children"]):
        path += more
        if not is_whole:
            return path, False
    return path, True


def _check_functions(node: Any, known: Any) -> None:
    if not isinstance(node, dict):
        return  # a bound of a slice
    if node["type"] == "function_expression":
        name, given = node["value"], len(node["children"])
        if name not in known:
            raise ValueError(f"there is no function {name}().{suggest(name, known)}")
        takes = known[name]["signature"]
        if given < len(takes) or (given > len(takes) and not (takes and takes[-1].get("variadic"))):
            raise ValueError(f"{name}() takes {len(takes)} arguments, not {given}")
    for child in node["children"]:
        _check_functions(child, known)
