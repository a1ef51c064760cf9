"""The lock file: what a model is told of each remote tool, as the user approved it."""

import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.redaction import redact
from mcpbridge.core.text import printable

LOCK_VERSION = 1
_ABSENT: Any = object()
Servers = Mapping[str, Json]
"""By server name: `{"tools": {name: definition}, "instructions": text or None}`."""


def locked_form(definition: Json) -> Json:
    """A definition without `_meta`, which is for programs and never shown to a model."""
    return {key: value for key, value in definition.items() if key != "_meta"}


def without_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_secrets(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_secrets(item) for item in value]
    return redact(value) if isinstance(value, str) else value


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
    if version != LOCK_VERSION or not isinstance(servers, dict) or not all(map(_is_entry, servers.values())):
        raise ConfigError(f"{path} is not a valid lock file. {fix}")
    return servers


def _is_entry(entry: Any) -> bool:
    tools = entry.get("tools") if isinstance(entry, dict) else None
    return (
        isinstance(tools, dict)
        and isinstance(entry.get("instructions"), str | None)
        and all(
            isinstance(tool, dict)
            and tool.get("name") == name
            and isinstance(tool.get("inputSchema"), dict)
            and isinstance(tool.get("annotations", {}), dict)
            for name, tool in tools.items()
        )
    )


def write_lock(path: str | os.PathLike[str], servers: Servers) -> None:
    """Replace the file in one step. Invisible characters are written as escapes, so that a review shows them."""
    target = Path(path).resolve()
    text = json.dumps({"version": LOCK_VERSION, "servers": servers}, indent=2, sort_keys=True) + "\n"
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".mcpbridge-") as folder:
            draft = Path(folder, target.name)
            draft.write_text(text, encoding="ascii", newline="\n")
            draft.replace(target)
    except OSError as error:
        raise ConfigError(f"Cannot write the lock file {path}: {error.strerror}.") from None


def differences(locked: Any, live: Any, path: str = "") -> Iterator[str]:
    """Each change, at any depth, as `path: old -> new`. The order of keys, and of `required`, is no change."""
    if isinstance(locked, dict) and isinstance(live, dict):
        for key in sorted(locked.keys() | live.keys()):
            yield from differences(locked.get(key, _ABSENT), live.get(key, _ABSENT), f"{path}.{key}" if path else key)
    elif isinstance(locked, list) and isinstance(live, list) and path.endswith(".required"):
        if sorted(map(str, locked)) != sorted(map(str, live)):
            yield _change(path, locked, live)
    elif isinstance(locked, list) and isinstance(live, list) and len(locked) == len(live):
        for index, pair in enumerate(zip(locked, live, strict=True)):
            yield from differences(*pair, f"{path}[{index}]")
    elif isinstance(locked, bool) != isinstance(live, bool) or locked not in (live, without_secrets(live)):
        yield _change(path, locked, live)


def _change(path: str, old: Any, new: Any) -> str:
    shown = ["(absent)" if each is _ABSENT else json.dumps(without_secrets(each)) for each in (old, new)]
    return f"{printable(path)}: {shown[0]} -> {shown[1]}"
