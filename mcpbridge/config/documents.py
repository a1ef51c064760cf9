"""A config file as plain data, whether it is JSON with comments, YAML or TOML."""

import json
import os
import re
from collections import Counter
from pathlib import Path
from typing import Any

from mcpbridge.config import jsonc
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.text import printable, suggest

MAX_BYTES = 64 * 2**20
_MAX_YAML_VALUES = 200_000
_EASY_TO_MISS = {
    r"^\s*```": "Remove the ``` lines around the config.",
    r"\u00a0": "There is a no-break space here, as in text from a web page. Type a plain space.",
    r"[\u201c\u201d]": "There are curly quotes here. Type straight ones.",
    r"""^[^"'#\n]*[\[{]([^"'\n]* )?\$\{""": "Inside [...] or {...}, a value with ${NAME} needs quotes.",
}
_BAD_ESCAPE = "this backslash starts no escape. In a Windows path, double each backslash"
_JSON_PROBLEMS = {
    "Invalid \\escape": _BAD_ESCAPE,
    "Invalid \\uXXXX escape": _BAD_ESCAPE,
    "Invalid control character at": "the quotes are not closed on this line, or there is a tab between them",
    "Unterminated string starting at": "these quotes are never closed",
    "Expecting ',' delimiter": "expecting a comma or a closing bracket",
    "Expecting ':' delimiter": "expecting a colon",
    "Expecting property name enclosed in double quotes": "expecting a key in double quotes",
    "Extra data": "expecting the end of the file. Check the brackets",
}
_JSON5_LIMIT = (
    "Of JSON5's own syntax, only comments and trailing commas are read. "
    "Put keys and text in double quotes and write plain numbers, or use YAML"
)


class Repeating(dict[str, Any]):
    """A JSON object that has a key twice. That matters only in the parts of a client's file that we read."""

    repeated: list[str]


class SpelledFloat(float):
    """As text it is what was written: the version 3.10 must not reach a server as 3.1."""

    spelling: str


class SpelledInt(int):
    """As text it is what was written, leading zeros included."""

    spelling: str


def read_document(path: str | os.PathLike[str]) -> Json:
    """The file's top-level mapping. A blank file gives an empty one.

    Args:
        path: Its suffix names the format. Any but YAML's and TOML's is read as JSON with comments.

    Raises:
        ConfigError: It cannot be read or parsed. The error gives the line, and never quotes it.
    """
    path = Path(path).expanduser()
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        neighbours = [each.name for each in path.parent.glob("*.*")]
        raise ConfigError(f"There is no file {path.absolute()}.{suggest(path.name, neighbours)}") from None
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{path} is over the limit of {MAX_BYTES // 2**20} MiB for a config file.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}: this is not UTF-8. Save the file as UTF-8.") from None
    return parse_document(text, path)


def parse_document(text: str, path: Path) -> Json:
    """`text` in the format that the suffix of `path` names. Raises ConfigError as `read_document` does."""
    parse = {".yaml": _yaml, ".yml": _yaml, ".toml": _toml, ".json5": _json5}.get(path.suffix.lower(), _json)
    try:
        document = parse(text) if text.strip() else None
    except _Fault as fault:
        raise ConfigError(printable(f"{path}{fault}{_likely_cause(text, fault.line)}")) from None
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply.") from None
    except ValueError:
        raise ConfigError(f"{path} has a number or an escape that cannot be read. Put it in single quotes.") from None
    if not isinstance(document, dict | None):
        raise ConfigError(f'{path} must hold a mapping, with the servers under "mcpServers".')
    return document or {}


def swallowed_key(document: Json) -> str:
    """A sentence, with a leading space, on a key that YAML took for text. It may be why `document` is refused."""
    values: list[Any] = [document]
    while values:
        value = values.pop()
        if isinstance(value, dict):
            values += [*value, *value.values()]
        elif isinstance(value, list):
            values += value
        elif isinstance(value, str) and (found := re.match(r"([A-Za-z_]{1,24}):\u00a0", value)):
            return f" There is a no-break space after '{found[1]}:', as in text from a web page. Type a plain space."
    return ""


class _Fault(Exception):
    def __init__(self, problem: str, line: int | None = None, column: int | None = None) -> None:
        self.problem, self.line, self.column = problem, line, column
        place = f", line {line}, column {column}" if line else ""
        super().__init__(f"{place}: {problem[:1].lower()}{problem[1:].rstrip('.')}.")


def _likely_cause(text: str, line: int | None) -> str:
    """A sentence, with a leading space, on what is easy to miss on that line or the one before."""
    if not line:
        return ""
    nearby = "\n".join(each[:500] for each in text.split("\n")[max(line - 2, 0) : line])
    for pattern, fix in _EASY_TO_MISS.items():
        if re.search(pattern, nearby, re.MULTILINE):
            return f" {fix}"
    return ""


def _json(text: str) -> Any:
    try:
        return jsonc.loads(text, object_pairs_hook=_json_object, parse_float=_float)
    except json.JSONDecodeError as error:
        problem = _JSON_PROBLEMS.get(error.msg, error.msg)
        if text.startswith("/*", error.pos):
            problem = "this comment is never closed"
        raise _Fault(problem, error.lineno, error.colno) from None


def _json5(text: str) -> Any:
    """Only as much of JSON5 as is JSON with comments."""
    try:
        document = _json(text)
    except _Fault as fault:
        raise _Fault(f"{fault.problem}. {_JSON5_LIMIT}", fault.line, fault.column) from None
    # In JSON5 these two end a line. With a carriage return in their place, a string still reads on.
    as_json5 = text.replace("\u2028", "\r").replace("\u2029", "\r")
    if as_json5 != text and jsonc.without_comments(as_json5).split() != jsonc.without_comments(text).split():
        raise _Fault(f"a comment ends with a Unicode line separator. {_JSON5_LIMIT}")
    return document


def _json_object(pairs: list[tuple[str, Any]]) -> Json:
    plain = dict(pairs)
    if len(plain) == len(pairs):
        return plain
    marked = Repeating(plain)
    marked.repeated = [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]
    return marked


def _toml(text: str) -> Any:
    import tomllib

    try:
        return tomllib.loads(text, parse_float=_float)
    except tomllib.TOMLDecodeError as error:
        found = re.fullmatch(r"(?s)(.*) \(at line (\d+), column (\d+)\)", str(error))
        if found is None:
            raise _Fault(str(error)) from None
        raise _Fault(found[1], int(found[2]), int(found[3])) from None


def _yaml(text: str) -> Any:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError
    from ruamel.yaml.nodes import MappingNode, SequenceNode

    loader, budget = YAML(typ="safe", pure=True), iter(range(_MAX_YAML_VALUES))
    loader.composer.warn_double_anchors = False  # the warning would quote the file

    def fault(problem: str, mark: Any) -> _Fault:
        return _Fault(problem, mark.line + 1, mark.column + 1) if mark else _Fault(problem)

    def value_of(node: Any) -> Any:
        """From the nodes, so that keys and dates stay text, and numbers keep their spelling."""
        if next(budget, None) is None:
            raise _Fault(f"it has more than {_MAX_YAML_VALUES} values, counting each use of an alias")
        kind = str(node.tag).removeprefix("tag:yaml.org,2002:")
        if isinstance(node, MappingNode):
            return mapping_of(node)
        if isinstance(node, SequenceNode):
            return [value_of(each) for each in node.value]
        if kind in ("str", "timestamp", "value", "merge"):
            return node.value
        if kind not in ("int", "float", "bool", "null") or node.style or node.ctag.handle == "!!":
            raise fault("tags are not read. Put a value that starts with ! in quotes", node.start_mark)
        return _spelled(loader.constructor.construct_object(node), node.value)

    def mapping_of(node: Any) -> Json:
        merged: Json = {}
        own: Json = {}
        for key, item in node.value:
            value = value_of(item)
            if not isinstance(key.value, str):
                raise fault("a key must be text. Put a value that starts with { in quotes", key.start_mark)
            if key.value.startswith("\u00a0"):  # meant as indentation, it would move the key to where it is ignored
                raise fault("the indentation is not made of spaces", key.start_mark)
            if key.value in own:
                raise fault(f"the key {key.value!r} is there twice. Rename or remove one", key.start_mark)
            shared = value if isinstance(value, list) else [value]
            if key.value == "<<" and all(isinstance(each, dict) for each in shared):
                for each in reversed(shared):  # the first of several wins
                    merged |= each
            else:
                own[key.value] = value
        return merged | own

    try:
        root = loader.compose(text)
        return None if root is None else value_of(root)
    except (YAMLError, AssertionError) as error:
        problem = getattr(error, "problem", None) or getattr(error, "reason", None) or "this is not valid YAML"
        if "'\\t'" in problem:
            problem = "this is a tab, and YAML is indented with spaces"
        unquoted = re.sub(r""" (?!'<)('[^']{3,}'|"[^"]{3,}")""", "", problem)  # it may be a secret
        raise fault(f"{unquoted}. Check the indentation and the quotes", getattr(error, "problem_mark", None)) from None


def _float(spelling: str) -> Any:
    return _spelled(float(spelling), spelling)


def _spelled(value: Any, spelling: str) -> Any:
    if type(value) not in (int, float) or str(value) == spelling:
        return value
    number = SpelledInt(value) if isinstance(value, int) else SpelledFloat(value)
    number.spelling = spelling
    return number
