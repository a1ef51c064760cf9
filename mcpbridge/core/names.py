"""Tool names: those that every model API takes, and globs that choose among them."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from hashlib import sha256
from typing import Any

from mcpbridge.core.errors import ConfigError

_LONGEST = 64
_SAFE = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


def is_safe_name(name: str) -> bool:
    return _SAFE.fullmatch(name) is not None


def safe_name(name: str) -> str:
    """`name` if it is safe already, else a likeness of it that ends in a digest.

    The digest keeps `a.b` and `a/b` apart whatever other names exist, so the result is the same on each start.
    """
    if is_safe_name(name):
        return name
    likeness = re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-])", "_", name)
    digest = sha256(name.encode(errors="surrogatepass")).hexdigest()[:8]
    return f"{likeness[: _LONGEST - len(digest) - 1]}_{digest}"


def default_prefix(name: str) -> str:
    """`My Server` gives `My_Server__`: mended here, or each of its tools would get a digest."""
    return re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-])", "_", name) + "__"


def as_globs(value: Any, option: str) -> list[str]:
    """An option that takes one name or glob, or several."""
    globs = [value] if isinstance(value, str) else value
    if not isinstance(globs, list | tuple | set | frozenset) or not all(isinstance(glob, str) for glob in globs):
        raise ConfigError(f'{option} must be a list of names or globs, as in ["read_*"].')
    return sorted(globs) if isinstance(globs, set | frozenset) else list(globs)


def matches(name: str, globs: Iterable[str]) -> bool:
    return any(name == glob or fnmatchcase(name, glob) for glob in globs)
