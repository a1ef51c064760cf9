"""The lock file: what a model is told of each remote tool, as the user approved it."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.redaction import is_masked_form, redact
from mcpbridge.core.runtime.files import replace_file

LOCK_VERSION = 1
_DEEPEST = 256
_ABSENT: Any = object()
_FIELDS = {"description": str, "title": str, "outputSchema": dict, "annotations": dict, "icons": list}
# What Python calls printable and a screen shows as nothing: fillers, joiners and variation selectors.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
Servers = Mapping[str, Json]
"""By server name: `{"tools": {name: definition}, "instructions": text or None}`."""


@dataclass(frozen=True)
class Drift:
    """How one tool differs from the lock file. `tool` is None for a server's instructions."""

    server: str
    tool: str | None
    kind: Literal["added", "removed", "changed"]
    details: tuple[str, ...] = ()

    def __str__(self) -> str:
        what = "(instructions)" if self.tool is None else self.tool
        return "\n  ".join([_visible(f"{self.kind} {self.server}: {what}"), *self.details])


def locked_form(definition: Json) -> Json:
    """A definition without `_meta`, which is for programs and never shown to a model."""
    return {key: value for key, value in definition.items() if key != "_meta"}


def without_secrets(value: Any) -> Any:
    """With known secrets masked. A guessed one stays, since a wrong guess would change what a schema accepts.

    Names of tools and parameters stay whole: they are keys too, and the lock is no use without them.
    """
    if isinstance(value, dict):
        return {key: item if _holds_names(value, key) else without_secrets(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_secrets(item) for item in value]
    return redact(value, guesses=False) if isinstance(value, str) else value


def _holds_names(holder: Json, key: str) -> bool:
    return (key == "name" and "inputSchema" in holder) or (key == "required" and isinstance(holder[key], list))


def read_lock(path: str | os.PathLike[str]) -> Servers:
    """Raises ConfigError if the file is missing or unreadable: that never means "unlocked"."""
    fix = "Restore it, or run `mcpbridge lock` on the config to approve the servers as they are now."
    try:
        data = json.loads(Path(path).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigError(f"Cannot read the lock file {path}: {getattr(error, 'strerror', error)}. {fix}") from None
    version, servers = (data.get("version"), data.get("servers")) if isinstance(data, dict) else (None, None)
    if type(version) is int and version > LOCK_VERSION:
        raise ConfigError(f"The lock file {path} has format version {version}, which needs a newer mcpbridge.")
    if type(version) is not int or version != LOCK_VERSION or not isinstance(servers, dict):
        fault = f'it must have "version": {LOCK_VERSION} and "servers"'
    elif damaged := [name for name, entry in servers.items() if not _is_entry(entry) or _is_too_deep(entry)]:
        fault = f"its entry for {_shown(damaged[0])} is damaged"
    else:
        return servers
    raise ConfigError(f"{path} is not a valid lock file: {fault}. {fix}")


def _is_entry(entry: Any) -> bool:
    tools = entry.get("tools") if isinstance(entry, dict) else None
    return (
        isinstance(tools, dict)
        and isinstance(entry.get("instructions"), str | None)
        and all(
            isinstance(tool, dict)
            and tool.get("name") == name
            and isinstance(tool.get("inputSchema"), dict)
            and all(isinstance(tool[key], kind) for key, kind in _FIELDS.items() if key in tool)
            for name, tool in tools.items()
        )
    )


def _is_too_deep(data: Any) -> bool:
    level = [data]
    for _ in range(_DEEPEST):
        holders = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = [item for holder in holders for item in holder]
    return bool(level)


def write_lock(path: str | os.PathLike[str], servers: Servers) -> None:
    """Replace the file in one step. Invisible characters are written as escapes, so that a review shows them."""
    text = json.dumps({"version": LOCK_VERSION, "servers": servers}, indent=2, sort_keys=True, ensure_ascii=False)
    try:
        replace_file(Path(path), "".join(f"{_visible(line)}\n" for line in text.split("\n")).encode())
    except OSError as error:
        raise ConfigError(f"Cannot write the lock file {path}: {error.strerror}.") from None


def drift(locked: Servers, live: Servers) -> list[Drift]:
    """What differs, tool by tool. A new tool comes with all that it says, to be read before it is approved."""
    found = []
    for server in sorted(locked.keys() | live.keys()):
        old, new = (each.get(server, {"tools": {}}) for each in (locked, live))
        if details := tuple(differences(old.get("instructions"), new.get("instructions"), "instructions")):
            found.append(Drift(server, None, "changed", details))
        for name in sorted(old["tools"].keys() | new["tools"].keys()):
            if name not in new["tools"]:
                found.append(Drift(server, name, "removed"))
            elif name not in old["tools"]:
                fields = sorted(new["tools"][name].items())
                details = tuple(f"{_visible(key)}: {_shown(value)}" for key, value in fields if key != "name")
                found.append(Drift(server, name, "added", details))
            elif details := tuple(differences(old["tools"][name], new["tools"][name])):
                found.append(Drift(server, name, "changed", details))
    return found


def differences(locked: Any, live: Any, path: str = "") -> Iterator[str]:
    """Each change, at any depth, as `path: old -> new`. The order of keys, and of `required`, is no change."""
    if isinstance(locked, dict) and isinstance(live, dict):
        for key in sorted(locked.keys() | live.keys()):
            yield from differences(locked.get(key, _ABSENT), live.get(key, _ABSENT), f"{path}.{key}" if path else key)
    elif isinstance(locked, list) and isinstance(live, list) and path.endswith(".required"):
        if sorted(map(_shown, locked)) != sorted(map(_shown, live)):
            yield _change(path, locked, live)
    elif isinstance(locked, list) and isinstance(live, list) and len(locked) == len(live):
        for index, pair in enumerate(zip(locked, live, strict=True)):
            yield from differences(*pair, f"{path}[{index}]")
    elif isinstance(locked, str) and isinstance(live, str):
        if not is_masked_form(locked, live):  # the first release masked guessed secrets too
            yield _change(path, locked, live)
    elif isinstance(locked, bool) != isinstance(live, bool) or locked != live:
        yield _change(path, locked, live)


def _change(path: str, old: Any, new: Any) -> str:
    # Texts of one length may differ only in letters that look alike.
    in_ascii = isinstance(old, str) and isinstance(new, str) and len(old) == len(new)
    return f"{_visible(path)}: {_shown(old, in_ascii)} -> {_shown(new, in_ascii)}"


def _shown(value: Any, in_ascii: bool = False) -> str:
    if value is _ABSENT:
        return "(absent)"
    return _visible(json.dumps(without_secrets(value), ensure_ascii=in_ascii, sort_keys=True))


def _visible(line: str) -> str:
    if line.isprintable() and not _BLANK.search(line):
        return line
    return "".join(char if char.isprintable() and not _BLANK.match(char) else json.dumps(char)[1:-1] for char in line)
