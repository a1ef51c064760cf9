"""A docstring's parts."""

import inspect
import re
from dataclasses import dataclass, field

from docstring_parser import DocstringStyle, parse


@dataclass
class Docstring:
    text: str = ""
    arguments: dict[str, str] = field(default_factory=dict)
    returns: str = ""
    raises: list[tuple[str, str]] = field(default_factory=list)

    @classmethod
    def of(cls, docstring: str | None) -> "Docstring":
        cleaned = inspect.cleandoc(docstring or "")
        parsed = parse(cleaned, DocstringStyle.GOOGLE)
        return cls(
            re.split(r"(?m)^(?:Args|Returns|Raises):$", cleaned)[0].strip(),
            {each.arg_name.lstrip("*"): _one_line(each.description) for each in parsed.params},
            _one_line(parsed.returns.description) if parsed.returns else "",
            [(each.type_name or "", _one_line(each.description)) for each in parsed.raises],
        )

    def mentions(self, argument: str) -> bool:
        """Whether the text has it as code, which is enough for a short method."""
        return re.search(rf"`\**{argument}\b[^`]*`", self.text) is not None


def _one_line(text: str | None) -> str:
    return " ".join((text or "").split())
