"""Telling a literal credential from an ordinary setting, and resolving `${VARIABLE}` references."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote

from mcpbridge.core.errors import ConfigError
from mcpbridge.core.redaction import remember_secret

_REFERENCE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORDS = {"key", "auth", "authorization", "credential", "credentials", "cookie", "pat", "pass", "sig", "dsn"}
_SECRET_ENDINGS = ("token", "secret", "password", "passwd", "passphrase", "apikey", "signature", "bearer")
_ABOUT_A_SECRET = {
    *("file", "path", "dir", "url", "uri", "endpoint", "host", "name", "env", "var", "header"),
    *("type", "mode", "method", "enabled", "limit", "count", "budget", "ttl", "timeout"),
}
_NOT_A_VALUE = re.compile(r"(?i)true|false|yes|no|on|off|none|null|[01]|[\s:;,=]*")
_SCHEME = re.compile(r"(?i)^\s*(bearer|basic|token|api-?key)(\s+|$)")
_URL_PASSWORD = re.compile(r"://[^/?#@:\s]*:([^/?#\s]*)@")
# `--key=value`, `KEY=value`, `?key=value`, `;Password=value`, `Header: value` and `"key": "value"`.
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?=([\w.-]{1,80})=([^&#;\s]*))|^([\w-]+):(?!//)\s*(.*)|"([\w.-]+)"\s*:\s*"([^"]*)\""""
)
_FLAG_AND_VALUE = re.compile(r"(?<!\S)(--[\w-]{1,80}) +([^\s-]\S*)")  # inside a shell's command line


def names_a_credential(name: str) -> bool:
    words = [word.lower() for word in _WORD.findall(name)]
    if not words or words[0] in ("no", "max", "use", "disable", "skip") or words[-1] in _ABOUT_A_SECRET:
        return False
    if "pwd" in words and name != "PWD":
        return True
    return any(word in _SECRET_WORDS or word.endswith(_SECRET_ENDINGS) for word in words)


def literal_credentials(key: str, text: str) -> Iterator[tuple[str, str]]:
    """Each credential spelled out in `text`, which is stored under `key`, as (what it is called, its value)."""
    # A reference stands for its default, the only part of it that is literal.
    text = _REFERENCE.sub(lambda found: found[0][1:] if found[1] else found[3] or "", text)
    pairs = [(key, text)]
    pairs += [(m[1] or m[3] or m[5], m[2] or m[4] or m[6] or "") for m in _ASSIGNMENT.finditer(text)]
    pairs += _FLAG_AND_VALUE.findall(text)
    for name, value in pairs:
        value = _SCHEME.sub("", value).strip()
        if names_a_credential(name) and not _NOT_A_VALUE.fullmatch(value):
            yield name, value
    for found in _URL_PASSWORD.finditer(text):
        if found[1]:
            yield f"the password in {key or 'a URL'}", found[1]


def remember_credentials(key: str, text: str) -> None:
    for _, value in literal_credentials(key, text):
        remember_secret(value)
        remember_secret(unquote(value))


def expand(text: str, environment: Mapping[str, str], key: str = "") -> str:
    """Fill in `${X}` and `${X:-default}`; `$${X}` is a literal `${X}`. A value is never read again for references.

    Raises:
        ConfigError: A variable without a default is not set.
    """

    def fill(found: re.Match[str]) -> str:
        escaped, name, default = found.groups()
        if escaped:
            return found[0][1:]
        value = environment.get(name)
        if not value and default is not None:
            return str(default)
        if value is None:
            raise ConfigError(f"The environment variable {name} is not set. Set it, or write ${{{name}:-a default}}.")
        # Any long value may be a secret under an innocent name. Paths stay readable, since errors need them.
        if names_a_credential(name) or (len(value) >= 12 and not Path(value).is_absolute()):
            remember_secret(value.strip())
        return value

    expanded = _REFERENCE.sub(fill, text)
    remember_credentials(key, expanded)
    return expanded


def read_env_file(path: str | None) -> dict[str, str]:
    if path is None:
        return {}
    from dotenv import dotenv_values

    try:
        with Path(expand(path, os.environ)).expanduser().open(encoding="utf-8-sig") as file:
            values = {name: value for name, value in dotenv_values(stream=file).items() if value is not None}
    except (OSError, UnicodeError) as error:
        raise ConfigError(
            f"Cannot read the env file {path}: {getattr(error, 'strerror', 'it is not UTF-8')}."
        ) from None
    for name, value in values.items():
        remember_credentials(name, value)
    return values
