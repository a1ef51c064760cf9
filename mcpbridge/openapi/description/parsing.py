"""A description's bytes as plain data, whether they are JSON or YAML.

A config's reader keeps what its editor needs, and would take a minute over the megabytes of a real description.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from mcpbridge.core.errors import ConfigError
from mcpbridge.core.text import printable

MAX_BYTES = 128 * 2**20
TOO_LARGE = f"is over the limit of {MAX_BYTES // 2**20} MiB for a description."
_MOST_VALUES = 10_000_000
_DEEPEST = 200
# YAML 1.2, as OpenAPI asks. In 1.1, `on`, `no` and dates are not text.
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,99})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|(0|[1-9][0-9]{0,99})(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?")


def read_file(path: Path) -> Any:
    """Raises ConfigError if it cannot be read or parsed."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise ConfigError(f"There is no file {path}.") from None
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{path} {TOO_LARGE}")
    return parse(data, str(path))


def parse(data: bytes, name: str) -> Any:
    """Raises ConfigError, which gives the line."""
    with suppress(ValueError):  # twice as fast, for plain JSON
        return from_json(data, allow_inf_nan=False)
    try:
        return json.loads(data, parse_constant=str)
    except json.JSONDecodeError as error:
        if name.lower().endswith(".json"):
            place = f"{name}, line {error.lineno}, column {error.colno}"
            raise ConfigError(f"{place}: {error.msg}. JSON has no comments and no trailing commas.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{name} is not UTF-8. Save it as UTF-8.") from None
    except (RecursionError, ValueError):
        raise ConfigError(f"{name} is nested too deeply, or has a number that is too long.") from None
    return _yaml(data, name)


@dataclass(slots=True)
class _Open:
    """A mapping or sequence that is being read. A mapping's keys and values come in turn."""

    is_mapping: bool = False
    anchor: str | None = None
    began_at: int = 0
    items: list[Any] = field(default_factory=list)

    @property
    def wants_key(self) -> bool:
        return self.is_mapping and len(self.items) % 2 == 0

    def value(self) -> Any:
        if not self.is_mapping:
            return self.items
        mapping = dict(zip(map(str, self.items[::2]), self.items[1::2], strict=True))
        shared = mapping.pop("<<", [])
        for each in shared if isinstance(shared, list) else [shared]:
            if isinstance(each, dict):
                mapping = each | mapping
        return mapping


def _yaml(data: bytes, name: str) -> Any:
    import yaml

    def fault(problem: str, mark: Any) -> ConfigError:
        place = f", line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        return ConfigError(printable(f"{name}{place}: {problem}."))

    stack, values = [_Open()], 0
    anchors: dict[str | None, tuple[Any, int]] = {}
    try:
        for event in yaml.parse(data, Loader=getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
            values += 1
            if values > _MOST_VALUES or len(stack) > _DEEPEST:
                raise fault("it is nested too deeply, or its aliases make it too large", event.start_mark)
            if isinstance(event, yaml.ScalarEvent):
                is_text = stack[-1].wants_key or event.style or event.tag == "tag:yaml.org,2002:str"
                value = event.value if is_text else _scalar(event.value)
                anchors[event.anchor] = (value, 1)
            elif isinstance(event, yaml.CollectionStartEvent):
                stack.append(_Open(isinstance(event, yaml.MappingStartEvent), event.anchor, values))
                continue
            elif isinstance(event, yaml.CollectionEndEvent):
                ended = stack.pop()
                value = ended.value()
                anchors[ended.anchor] = (value, values - ended.began_at)
            elif isinstance(event, yaml.AliasEvent):
                if event.anchor not in anchors:
                    raise fault("this alias has no anchor before it", event.start_mark)
                value, size = anchors[event.anchor]
                values += size
            else:
                continue
            stack[-1].items.append(value)
    except yaml.YAMLError as error:
        problem = getattr(error, "problem", None) or getattr(error, "reason", "it cannot be read")
        if "cannot start any token" in str(problem):
            problem = "a tab, a backtick or an @ stands where YAML allows none"
        raise fault(f"this is neither JSON nor YAML ({problem})", getattr(error, "problem_mark", None)) from None
    documents = [each for each in stack[0].items if each is not None]
    if len(documents) > 1:
        raise fault("it holds several YAML documents. Keep one", None)
    return documents[0] if documents else None


def _scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    return text
