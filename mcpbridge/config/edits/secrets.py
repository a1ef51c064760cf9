"""Finding the secrets that an entry spells out, and putting variables in their place."""

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

from mcpbridge.core.errors import ConfigError
from mcpbridge.core.secrets.credentials import callers_references, literal_credentials, looks_generated
from mcpbridge.core.secrets.settings import map_leaves

REFERENCE = re.compile(r"(?<!\$)\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
"""`${NAME}` or `${NAME:-default}`, unless it is escaped."""
_ESCAPED = re.compile(r"\$(\$\{(?:(?:caller:)?[A-Za-z_]\w*|caller\.name)(?::-[^}]*)?\})")
_TOKEN = re.compile(r"[\w.~+=-]+", re.ASCII)


def secrets_in(key: str, text: str, ordinary: Collection[str] = ()) -> list[tuple[str, str]]:
    """Each secret that a setting spells out, as (what it is called, its value).

    Besides what is named like a credential, that is whatever looks generated: a key that is given as a bare argument,
    or in the path of a URL.

    Args:
        key: What the setting is stored under.
        text: Its value.
        ordinary: Names that the user has declared to be no credential's.
    """
    found = list(literal_credentials(key, text, ordinary))
    if found or key in ordinary or PurePosixPath(text).is_absolute() or PureWindowsPath(text).is_absolute():
        return found
    if re.match(r"https?://", text):
        tokens = _TOKEN.findall(text.partition("://")[2].partition("/")[2])
        return [("key", token) for token in tokens if looks_generated(token)]
    is_one_token = re.fullmatch(r"(\w+ )?[\w.~+=/-]+", text, re.ASCII)
    return [(key, text)] if is_one_token and looks_generated(text) else []


def references_in(value: Any) -> list[tuple[str, str | None]]:
    """Each variable that plain data refers to, with its default or None."""
    found: list[tuple[str, str | None]] = []

    def collect(_: str, leaf: Any) -> None:
        if isinstance(leaf, str):
            found.extend((each[1], each[2]) for each in REFERENCE.finditer(leaf))

    map_leaves("", value, collect)
    return found


def _has_reference(text: str) -> bool:
    return bool(REFERENCE.search(text) or callers_references(text))


def unescaped(text: str) -> str:
    """What a text without references stands for: `$${X}` is `${X}`."""
    return _ESCAPED.sub(r"\1", text)


def variable_name(text: str) -> str:
    """A name for a variable that is as like `text` as can be."""
    name = re.sub(r"[^A-Z0-9]+", "_", text.upper()).strip("_")
    return name if re.match(r"[A-Z]", name) else f"SECRET_{name}".rstrip("_")


def unused_name(name: str, taken: Iterable[str], separator: str = "_") -> str:
    """`name`, with a number after it if it is taken. Letter case does not tell names apart on every system."""
    folded = {each.lower() for each in taken}
    candidate, number = name, 1
    while candidate.lower() in folded:
        number += 1
        candidate = f"{name}{separator}{number}"
    return candidate


class Extraction:
    """Takes the secrets out of one entry.

    Args:
        prefix: What the names of the new variables start with.
        taken: Names that mean something else already.
        ordinary: Names that the user has declared to be no credential's.
    """

    def __init__(self, prefix: str, taken: Iterable[str] = (), ordinary: Collection[str] = ()) -> None:
        self._prefix, self._taken, self._ordinary = prefix, set(taken), ordinary
        self.values: dict[str, str] = {}
        """The secrets, by the variable that now stands for each."""

    def from_environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """A server's `env`, in which a secret's variable keeps the name that the server knows it by."""
        result = {}
        for name, text in env.items():
            is_free = re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and name not in self._taken
            if is_free and not _has_reference(text) and secrets_in(name, text, self._ordinary):
                self.values[name] = unescaped(text)
                text = f"${{{name}}}"
            result[name] = text
        self._taken.update(env)
        return result

    def from_settings(self, settings: Any) -> Any:
        """A copy of plain data with a reference in place of each secret.

        Raises:
            ConfigError: A secret cannot be told from the variables around it.
        """
        return map_leaves("", settings, self._from_leaf)

    def _from_leaf(self, key: str, leaf: Any) -> Any:
        if not isinstance(leaf, str):
            return leaf
        text = leaf
        for name, secret in secrets_in(key, leaf, self._ordinary):
            outside_references = REFERENCE.sub("\0", text)
            if text.count(secret) == outside_references.count(secret) == 1 and "$" not in outside_references:
                text = text.replace(secret, self._reference_to(name, secret))
            elif secret in leaf and secret not in text:
                continue  # it was part of a longer one
            elif not _has_reference(leaf):
                return self._reference_to(key, unescaped(leaf))
            else:
                raise ConfigError(
                    f"It has a secret ({name}) inside or beside a variable. Give it a variable of its own."
                )
        return text

    def _reference_to(self, called: str, secret: str) -> str:
        name = next((name for name, value in self.values.items() if value == secret), None)
        if name is None:
            called = "password" if called.startswith("the password in") else called
            name = variable_name(called)
            if not called or not name.startswith(variable_name(self._prefix)):
                name = variable_name(f"{self._prefix} {called}")
            name = unused_name(name, [*self._taken, *self.values])
            self.values[name] = secret
        return f"${{{name}}}"


def env_file_text(values: Mapping[str, str]) -> str:
    """An env file that reads back as just these values."""
    lines = []
    for name, value in values.items():
        for char, escape in (("\\", "\\\\"), ('"', '\\"'), ("\n", "\\n"), ("\r", "\\r")):
            value = value.replace(char, escape)
        # The format fills in ${NAME} and has no escape for that. A variable without a name gives its default.
        value = value.replace("${", "${:-$}{")
        lines.append(f'{name}="{value}"\n')
    return "".join(lines)
