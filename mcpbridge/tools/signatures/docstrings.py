"""Descriptions from docstrings, in the Google, NumPy, Sphinx or Epydoc style."""

import inspect
import re
from functools import lru_cache, partial
from typing import Any

from mcpbridge.tools.signatures.annotations import innermost

_TITLE = "(?:Args|Arguments|Params|Parameters|Other Parameters|Attributes|Returns|Yields|Raises)"
_FIELD = "(?:param|parameter|arg|argument|key|keyword|ivar|var|type|returns?|rtype|yields?|raises?)"
_VARIABLE = re.compile(r"\A([:@])i?var\b")  # how a class describes a field, which the parser skips
_INDENTED = r"(?:\n+[ \t].*)"
# The parser drops whatever follows the first section, notes and warnings too, so it is given only these.
_SECTION = re.compile(
    rf"^(?:{_TITLE}:[ \t]*{_INDENTED}+"
    rf"|{_TITLE}\n-{{3,}}(?:\n(?!.+\n-{{3,}}$).*)*"
    rf"|[:@]{_FIELD}\b[^:\n]*:.*{_INDENTED}*)\n*",
    re.MULTILINE,
)


def description_of(documented: Any) -> str:
    """The docstring without its sections on parameters, results and errors."""
    return _parsed(_docstring(documented))[0]


def parameter_descriptions(documented: Any) -> dict[str, str]:
    return _parsed(_docstring(documented))[1]


def _docstring(documented: Any) -> str:
    documented = documented.func if isinstance(documented, partial) else documented
    if inspect.ismethod(documented):  # an override inherits one; a class does not, as its base's is about another thing
        return inspect.getdoc(documented) or ""
    return inspect.cleandoc(documented.__doc__ or innermost(documented).__doc__ or "")


@lru_cache(maxsize=16)
def _parsed(docstring: str) -> tuple[str, dict[str, str]]:
    described: dict[str, str] = {}

    def taken(section: re.Match[str]) -> str:
        from docstring_parser import parse

        parsed = parse("Summary.\n\n" + _VARIABLE.sub(r"\1param", section[0]))
        described.update({it.arg_name: " ".join(it.description.split()) for it in parsed.params if it.description})
        is_field = section[0].startswith((":", "@"))  # alone, one such as `:type x:` parses to nothing
        return "" if parsed.meta or is_field else section[0]

    return _SECTION.sub(taken, docstring).strip(), described
