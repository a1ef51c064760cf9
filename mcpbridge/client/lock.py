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

LOCK_VERSION = 2
MAX_LOCK_BYTES = 128 * 2**20
HOW_TO_APPROVE = "Review it with `mcpbridge lock --check CONFIG`, and approve it with `mcpbridge lock CONFIG`."
_OVER_THE_LIMIT = f"over the limit of {MAX_LOCK_BYTES // 2**20} MiB"
# Our own keys in a tool's entry.
_VARIANT = "mcpbridge/withoutCapabilities"
"""What the server says of the tool to a caller who declares nothing, if that is something else."""
_LOCKED_BY = "mcpbridge/lockVersion"
"""Set on an entry that format 1 wrote, until the tool is approved again."""
_OURS = (_VARIANT, _LOCKED_BY)
_INSTRUCTIONS_VARIANT = "instructionsWithoutCapabilities"
# Format 1 recorded only the fields that the SDK had models for.
_FORMAT_1_FIELDS = {"name", "title", "description", "inputSchema", "outputSchema", "annotations", "icons", "_meta"}
_FORMAT_1_PARTS = {
    "annotations": {"title", "readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"},
    "execution": {"taskSupport"},
    "icons": {"src", "mimeType", "sizes", "theme"},
}
_DEEPEST = 256
_ABSENT: Any = object()
_FIELDS = {
    **dict.fromkeys(("description", "title"), str),
    **dict.fromkeys(("outputSchema", "annotations", "_meta", _VARIANT), dict),
    "icons": list,
}
# What Python calls printable and a screen shows as nothing: fillers, joiners and variation selectors.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
Servers = Mapping[str, Json]
"""By server name: `{"tools": {name: definition}, "instructions": text or None}`. An App adds `pages` and `appTools`."""


@dataclass(frozen=True)
class Drift:
    """How one tool, or a server's instructions, differ from the lock file."""

    server: str
    """The server's name."""
    tool: str | None
    """The server's own name for the tool. None if it is the instructions that differ."""
    kind: Literal["added", "removed", "changed"]
    """What has happened to it."""
    details: tuple[str, ...] = ()
    """A line for each part that has changed."""

    def __str__(self) -> str:
        what = "(instructions)" if self.tool is None else self.tool
        return "\n  ".join([_visible(f"{self.kind} {self.server}: {what}"), *self.details])


def definition_of(entry: Json) -> Json:
    """A tool's entry without our own keys. A server that uses them can never be approved."""
    return {key: value for key, value in entry.items() if key not in _OURS}


def with_variants(full: Json, bare: Json) -> Json:
    """One server's entry, from what it tells a caller with every capability and one with none."""
    tools = dict(full["tools"])
    for name, definition in bare["tools"].items():
        if name not in tools:
            tools[name] = definition
        elif any(differences(_held(tools[name]), _held(definition))):
            tools[name] = {**tools[name], _VARIANT: _held(definition)}
    entry = {**full, "tools": tools}
    if bare["instructions"] != full["instructions"]:
        entry[_INSTRUCTIONS_VARIANT] = bare["instructions"]
    return entry


def with_tools(approved: Json, live: Json, tools: Json) -> Json:
    """One server's entry with these tools, in which the instructions stay as they were approved."""
    told = ("instructions", _INSTRUCTIONS_VARIANT)
    entry = {key: value for key, value in live.items() if key not in told}
    return {"instructions": None, **entry, **{key: approved[key] for key in told if key in approved}, "tools": tools}


def approves_instructions(server: Json, instructions: str | None) -> bool:
    approved = [server.get("instructions"), server.get(_INSTRUCTIONS_VARIANT, server.get("instructions"))]
    return any(not any(differences(each, instructions)) for each in approved)


def review(entry: Json, definition: Json) -> tuple[Json, list[str]]:
    """A tool's definition as its entry lets it be offered, and the changes that forbid that, if any."""
    if _LOCKED_BY in entry:
        definition = _as_format_1_saw_it(definition, entry)
    if _VARIANT in entry and not any(differences(_held(entry[_VARIANT]), _held(definition))):
        return definition, []
    return definition, list(differences(_held(definition_of(entry)), _held(definition, entry)))


def _held(definition: Json, entry: Json | None = None) -> Json:
    """The part that must not change. `_meta` is for programs, and is recorded only for a start on demand."""
    free = {"_meta"}
    if entry is not None and _LOCKED_BY in entry and "icons" not in entry:
        free.add("icons")
    held = _without_task_support({key: value for key, value in definition.items() if key not in free})
    if isinstance(held.get(_VARIANT), dict):  # earlier releases recorded it there too
        held[_VARIANT] = _without_task_support(held[_VARIANT])
    return held


def _without_task_support(definition: Json) -> Json:
    """No model reads it, and a server or a gateway changes it as it gains tasks."""
    execution = definition.get("execution")
    if not isinstance(execution, dict):
        return definition
    rest = {key: value for key, value in definition.items() if key != "execution"}
    execution = {key: value for key, value in execution.items() if key != "taskSupport"}
    return {**rest, "execution": execution} if execution else rest


def _as_format_1_saw_it(definition: Json, entry: Json) -> Json:
    """Nobody has approved the rest, so it is left out."""
    seen = {key: value for key, value in definition.items() if key in _FORMAT_1_FIELDS or key in definition_of(entry)}
    for key in seen.keys() & _FORMAT_1_PARTS.keys():
        seen[key] = _only(seen[key], _FORMAT_1_PARTS[key])
    return seen


def _only(value: Any, keys: set[str]) -> Any:
    if isinstance(value, list):
        return [_only(item, keys) for item in value]
    if isinstance(value, dict):
        return {key: item for key, item in value.items() if key in keys and item is not None}
    return value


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
        with Path(path).open("rb") as file:
            content = file.read(MAX_LOCK_BYTES + 1)
        if len(content) > MAX_LOCK_BYTES:
            raise ValueError(f"it is {_OVER_THE_LIMIT}")
        data = json.loads(content)
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigError(f"Cannot read the lock file {path}: {getattr(error, 'strerror', error)}. {fix}") from None
    version, servers = (data.get("version"), data.get("servers")) if isinstance(data, dict) else (None, None)
    if type(version) is int and version > LOCK_VERSION:
        raise ConfigError(f"The lock file {path} has format version {version}, which needs a newer mcpbridge.")
    if type(version) is not int or version < 1 or not isinstance(servers, dict):
        fault = f'it must have "version": {LOCK_VERSION} and "servers"'
    elif damaged := [name for name, entry in servers.items() if not _is_entry(entry) or _is_too_deep(entry)]:
        fault = f"its entry for {_shown(damaged[0])} is damaged"
    else:
        return _from_format_1(servers) if version == 1 else servers
    raise ConfigError(f"{path} is not a valid lock file: {fault}. {fix}")


def _from_format_1(servers: Servers) -> Servers:
    return {
        server: {**entry, "tools": {name: {**tool, _LOCKED_BY: 1} for name, tool in entry["tools"].items()}}
        for server, entry in servers.items()
    }


def _is_entry(entry: Any) -> bool:
    tools = entry.get("tools") if isinstance(entry, dict) else None
    return (
        isinstance(tools, dict)
        and isinstance(entry.get("instructions"), str | None)
        and isinstance(entry.get("extensions", {}), dict)
        and all(isinstance(entry.get(key, []), list) for key in ("pages", "appTools"))
        and all(isinstance(name, str) for name in entry.get("appTools", ()))
        and all(isinstance(page, dict) and isinstance(page.get("uri"), str) for page in entry.get("pages", ()))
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
    content = "".join(f"{_visible(line)}\n" for line in text.split("\n")).encode()
    if len(content) > MAX_LOCK_BYTES:
        raise ConfigError(f"The lock file {path} would be {_OVER_THE_LIMIT}. Leave some tools out with `exclude`.")
    try:
        replace_file(Path(path), content)
    except OSError as error:
        raise ConfigError(f"Cannot write the lock file {path}: {error.strerror}.") from None


def drift(locked: Servers, live: Servers) -> list[Drift]:
    """What differs, tool by tool. A new tool comes with all that it says, to be read before it is approved."""
    found = []
    for server in sorted(locked.keys() | live.keys()):
        old, new = (each.get(server, {"tools": {}}) for each in (locked, live))
        told = [{key: each.get(key) for key in ("instructions", _INSTRUCTIONS_VARIANT)} for each in (old, new)]
        if details := tuple(differences(told[0], told[1])):
            found.append(Drift(server, None, "changed", details))
        for name in sorted(old["tools"].keys() | new["tools"].keys()):
            if name not in new["tools"]:
                found.append(Drift(server, name, "removed"))
                continue
            before = old["tools"].get(name)
            now = _held(new["tools"][name], before)
            if before is None:
                del now["name"]
                details = tuple(f"{_visible(key)}: {_shown(value)}" for key, value in sorted(now.items()))
                found.append(Drift(server, name, "added", details))
                continue
            before = {key: value for key, value in _held(before).items() if key != _LOCKED_BY}
            now.pop(_LOCKED_BY, None)
            if details := tuple(differences(before, now)):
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
