"""Writing a value in a parameter's `style`. What comes out is percent-encoded, except for a header."""

import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import partial
from typing import Any
from urllib.parse import quote

from mcpbridge.core.errors import ToolArgumentError
from mcpbridge.openapi.description import media
from mcpbridge.openapi.description.operations import Parameter
from mcpbridge.tools.outputs import json_text

Pair = tuple[str, str]
Escape = Callable[[str], str]
_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}
# Not & = + or #, with which a value could end itself and start another.
_RESERVED = ":/?@!$'()*,;"
_IN_A_COOKIE = "!#$&'()*+/:<=>?@[]^`{|}"
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
escaped: Escape = partial(quote, safe="")


def text_of(value: Any) -> str:
    """As JSON spells it, without quotes around text and without an exponent."""
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return format(Decimal(repr(value)), "f").removesuffix(".0")
    return "" if value is None else json_text(value)


def _as_content(parameter: Parameter, value: Any) -> Any:
    if parameter.media_type is None:
        return value
    return json_text(value) if media.is_json(parameter.media_type) else text_of(value)


def _items(value: Any, escape: Escape, *, explode: bool) -> list[str]:
    if isinstance(value, dict):
        pairs = [(escape(key), escape(text_of(each))) for key, each in value.items() if each is not None]
        return ["=".join(pair) for pair in pairs] if explode else [half for pair in pairs for half in pair]
    return [escape(text_of(each)) for each in (value if isinstance(value, list) else [value])]


def _joined(parameter: Parameter, items: list[str], escape: Escape) -> str:
    if parameter.style in _DELIMITERS:
        return escape(_DELIMITERS[parameter.style]).join(items)
    return ",".join(items)


def in_path(parameter: Parameter, value: Any) -> str:
    value = _as_content(parameter, value)
    items = _items(value, escaped, explode=parameter.explode)
    if parameter.style == "label":
        return "." + ("." if parameter.explode else ",").join(items)
    if parameter.style != "matrix":
        return _joined(parameter, items, escaped)
    if parameter.explode and isinstance(value, dict):
        return "".join(f";{item}" for item in items)
    values = items if parameter.explode else [",".join(items)]
    return "".join(f";{escaped(parameter.name)}={each}".removesuffix("=") for each in values)


def in_header(parameter: Parameter, value: Any) -> str:
    """Raises ToolArgumentError for a value that would split the header."""
    text = _joined(parameter, _items(_as_content(parameter, value), str, explode=parameter.explode), str)
    return single_line(text, f"the header {parameter.name}").strip()


def single_line(text: str, what: str) -> str:
    if _CONTROL.search(text):
        raise ToolArgumentError(f"{what} cannot hold a line break or another control character.")
    return text


def in_query(parameter: Parameter, value: Any) -> list[Pair]:
    return pairs_of(parameter, value, partial(quote, safe=_RESERVED) if parameter.allows_reserved else escaped)


def in_cookie(parameter: Parameter, value: Any) -> list[Pair]:
    """Raises ToolArgumentError for a value that would start another cookie."""

    def as_it_is(text: str) -> str:
        if ";" in text:
            raise ToolArgumentError(f"the cookie {parameter.name} cannot hold a semicolon.")
        return single_line(text, f"the cookie {parameter.name}")

    escape: Escape = as_it_is if parameter.style == "cookie" else partial(quote, safe=_IN_A_COOKIE)
    return [(name.replace("=", "%3D"), text) for name, text in pairs_of(parameter, value, escape)]


def pairs_of(parameter: Parameter, value: Any, escape: Escape) -> list[Pair]:
    """For a query, a form or cookies."""
    value = _as_content(parameter, value)
    pairs: list[tuple[str, Any]]
    if parameter.style == "deepObject":
        pairs = list(_bracketed(parameter.name, value))
    elif not parameter.explode:
        items = _items(value, escape, explode=False)
        return [(escape(parameter.name), _joined(parameter, items, escape))] if items else []
    elif isinstance(value, dict):
        pairs = [pair for key, each in value.items() for pair in _repeated(key, each)]
    else:
        pairs = [(parameter.name, each) for each in (value if isinstance(value, list) else [value])]
    return [(escape(key), escape(text_of(each))) for key, each in pairs]


def refuse_other_names(argument: str, keys: list[str], others: set[str]) -> None:
    """An exploded object's keys must not stand in for another parameter or field, which the user may have fixed."""
    for key in others.intersection(keys):
        raise ToolArgumentError(f"{argument} cannot have the key {key!r}, which is a parameter of its own.")


def _repeated(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and not any(isinstance(each, dict | list) for each in value):
        yield from ((key, each) for each in value)
    else:
        yield from _bracketed(key, value)


def _bracketed(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """`a[b][0]=c`. The specification stops at one level, and this is how Stripe, Rails and PHP go on."""
    if isinstance(value, dict | list):
        for inner, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _bracketed(f"{key}[{inner}]", each)
    elif value is not None:
        yield key, value


def query_text(pairs: list[Pair]) -> str:
    return "&".join(f"{key}={value}" for key, value in pairs)
