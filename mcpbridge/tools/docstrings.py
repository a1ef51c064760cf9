"""Descriptions from docstrings, in the Google, NumPy, Sphinx or Epydoc style."""

import inspect
from functools import lru_cache, partial
from typing import Any


def description_of(documented: Any) -> str:
    """The docstring without its sections on parameters, results and errors."""
    return _parsed(_docstring(documented))[0]


def parameter_descriptions(documented: Any) -> dict[str, str]:
    return _parsed(_docstring(documented))[1]


def _docstring(documented: Any) -> str:
    return inspect.cleandoc((documented.func if isinstance(documented, partial) else documented).__doc__ or "")


@lru_cache(maxsize=16)
def _parsed(docstring: str) -> tuple[str, dict[str, str]]:
    if "\n" not in docstring:
        return docstring, {}
    from docstring_parser import parse

    parsed = parse(docstring)
    if not parsed.meta:
        return docstring, {}
    gap = "\n\n" if parsed.blank_after_short_description else "\n"
    description = gap.join(filter(None, (parsed.short_description, parsed.long_description)))
    return description, {
        each.arg_name: " ".join(each.description.split()) for each in parsed.params if each.description
    }
