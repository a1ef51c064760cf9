"""Telling a credential from an ordinary setting, and resolving `${VARIABLE}` references."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote

from mcpbridge.core.errors import ConfigError
from mcpbridge.core.redaction import remember_guess, remember_secret

CALLERS_NAME = "caller.name"
FillCallers = Callable[[re.Match[str], str, Collection[str]], str]
"""From a reference to a caller's value, its key and the names that are no credential's, to the text in its place."""
_REFERENCE = re.compile(r"\$(\$?)\{((?:caller:)?[A-Za-z_]\w*|caller\.name)(?::-([^}]*))?\}")
_MEANT_FOR_A_CALLER = re.compile(r"(?i)(?<!\$)\$\{callers?(?:\.|:(?!-))[^}]*\}")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# A name that ends in one of these is a credential's. Anywhere else in a name they are a hint.
_SURE_ENDINGS = (
    *("token", "secret", "password", "passwd", "passphrase", "authorization", "cookie", "credential", "credentials"),
    *("apikey", "accesskey", "privatekey", "secretkey"),
)
_HINT_WORDS = {"key", "auth", "pat", "pass", "pwd", "sig", "dsn"}
_HINT_ENDINGS = (*_SURE_ENDINGS, "signature", "bearer")
_SWITCHES = {"no", "max", "use", "disable", "skip"}
_ABOUT_A_SECRET = {
    *("file", "path", "dir", "url", "uri", "endpoint", "host", "name", "env", "var", "header"),
    *("type", "mode", "method", "enabled", "limit", "count", "budget", "ttl", "timeout"),
}
_LONG_RUN = re.compile(r"[A-Za-z0-9]{20,}")
_NOT_A_VALUE = re.compile(r"(?i)true|false|yes|no|on|off|none|null|[01]|[\s:;,=]*")
_SCHEME = re.compile(r"(?i)^\s*(bearer|basic|token|api-?key)(\s+|$)")
_URL_PASSWORD = re.compile(r"://[^/?#@:\s]*:([^/?#\s]*)@")
_ASSIGNMENTS = (
    re.compile(r"(?<![\w.-])(?=([\w.-]{1,80})=([^&#;\s]*))"),  # --key=value, KEY=value, ?key=value, ;Password=value
    re.compile(r"^([\w-]+):(?!//)\s*(.*)"),  # Header: value
    re.compile(r'"([\w.-]+)"\s*:\s*"([^"]*)"'),  # "key": "value"
    re.compile(r"(?<!\S)(--[\w-]{1,80}) +([^\s-]\S*)"),  # --key value, inside a shell's command line
)


def names_a_credential(name: str, *, surely: bool = False) -> bool:
    """Whether a variable, header, flag or argument is named like a credential.

    Args:
        name: In any case and with any separators.
        surely: Leave out the names that ordinary settings have too, such as `sort_key` and `auth`.
    """
    words = _words(name)
    if not words or name == "PWD" or words[0] in _SWITCHES or words[-1] in _ABOUT_A_SECRET:
        return False
    if surely:
        return re.sub(r"[-_]key$", "key", name.lower()).endswith(_SURE_ENDINGS)
    return any(word in _HINT_WORDS or word.endswith(_HINT_ENDINGS) for word in words)


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def looks_generated(value: str) -> bool:
    """Whether `value` holds a long run of letters and digits, as keys and tokens do."""
    return any(not run.isalpha() and not run.isdigit() for run in _LONG_RUN.findall(value))


def is_known_secret(name: str, value: str) -> bool:
    """Whether the name and the value together leave no doubt."""
    if looks_generated(value):
        return True  # whatever it is called
    if not names_a_credential(name):
        return False
    if names_a_credential(name, surely=True) or _words(name)[-1] in ("pwd", "pass"):
        return True  # people choose their passwords, so the value tells nothing
    return len(value) >= 32 or (len(value) >= 16 and any(char.isdigit() for char in value))


def may_be_secret(name: str, value: str) -> bool:
    """Any long value may be a secret under an innocent name. Paths stay readable, since errors need them."""
    return names_a_credential(name) or (len(value) >= 12 and not Path(value).is_absolute())


def _remember(name: str, value: str) -> None:
    remember = remember_secret if is_known_secret(name, value) else remember_guess
    remember(value)
    remember(unquote(value))


def _named_values(key: str, text: str) -> list[tuple[str, str]]:
    pairs = [(key, text)]
    for assignment in _ASSIGNMENTS:
        pairs += assignment.findall(text)
    return pairs


def names_in(key: str, text: str) -> set[str]:
    """The names that `text`, which is stored under `key`, gives a value to or refers to."""
    variables = {name.removeprefix("caller:") for escaped, name, _ in _REFERENCE.findall(text) if not escaped}
    return variables | {name for name, _ in _named_values(key, text)}


def callers_references(text: str) -> list[str]:
    """What `text` takes from each caller: the names of their variables, and CALLERS_NAME.

    Raises:
        ConfigError: A reference is meant for that, and would give all callers the same instead.
    """
    found = [each for each in _REFERENCE.finditer(text) if not each[1] and _is_callers(each[2])]
    whole = {each.span() for each in found if each[3] is None}
    for meant in _MEANT_FOR_A_CALLER.finditer(text):
        if meant.span() not in whole:
            raise ConfigError(
                "A caller's own value is written ${caller:NAME} or ${caller.name}. It has no default, and is none."
            )
    return [each[2].removeprefix("caller:") for each in found]


def _is_callers(reference: str) -> bool:
    return reference.startswith(("caller:", "caller."))


def _literal_part(reference: re.Match[str]) -> str:
    escaped, _, default = reference.groups()
    if escaped:
        return reference[0][1:]
    return default or ""


def literal_credentials(key: str, text: str, ordinary: Collection[str] = ()) -> Iterator[tuple[str, str]]:
    """Each credential spelled out in a setting, as (what it is called, its value).

    Args:
        key: What the setting is stored under.
        text: Its value. A reference in it stands for its default.
        ordinary: Names that the user has declared to be no credential's.
    """
    text = _REFERENCE.sub(_literal_part, text)
    for name, value in _named_values(key, text):
        value = _SCHEME.sub("", value).strip()
        if name not in ordinary and names_a_credential(name) and not _NOT_A_VALUE.fullmatch(value):
            yield name, value
    for password in _URL_PASSWORD.findall(text):
        if password:
            yield f"the password in {key or 'a URL'}", password


def remember_credentials(key: str, text: str, ordinary: Collection[str] = ()) -> None:
    """Mask from now on what `literal_credentials` finds."""
    for name, value in literal_credentials(key, text, ordinary):
        _remember("password" if name.startswith("the password in ") else name, value)


def secrets_and_guesses(headers: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """Every value of `headers`, and each credential inside one: those that surely are secrets, and the rest."""
    secrets: list[str] = []
    guesses: list[str] = []
    for key, text in headers.items():
        for name, value in _named_values(key, _SCHEME.sub("", text)):  # the whole, and then parts as in a Cookie
            if is_known_secret(name, value):
                secrets.append(value)
            elif name == key or names_a_credential(key):
                guesses.append(value)
    return secrets, guesses


def expand(
    text: str,
    environment: Mapping[str, str],
    key: str = "",
    ordinary: Collection[str] = (),
    callers: FillCallers | None = None,
) -> str:
    """Fill in `${X}` and `${X:-default}`; `$${X}` is a literal `${X}`. A value is never read again for references.

    The credentials in the result are masked from now on.

    Args:
        text: A setting's value.
        environment: Where variables are looked up.
        key: What the setting is stored under.
        ordinary: Names that the user has declared to be no credential's.
        callers: Fills in `${caller:X}` and `${caller.name}`, which `environment` never does.

    Raises:
        ConfigError: A variable without a default is not set.
    """
    has_callers = False

    def fill(found: re.Match[str]) -> str:
        nonlocal has_callers
        escaped, name, default = found.groups()
        if escaped:
            return found[0][1:]
        if _is_callers(name):
            if callers is None:
                raise ConfigError(f"${{{name}}} differs from caller to caller, and there is no caller here.")
            has_callers = True
            return callers(found, key, ordinary)
        value = environment.get(name)
        if not value and default is not None:
            return str(default)
        if value is None:
            raise ConfigError(f"The environment variable {name} is not set. Set it, or write ${{{name}:-a default}}.")
        if name in ordinary or (key in ordinary and not names_a_credential(name, surely=True)):
            return value
        if may_be_secret(name, value):
            _remember(name, value)
        return value

    expanded = _REFERENCE.sub(fill, text)
    if not has_callers:  # theirs are masked only while they are in use, since there is no end of them
        remember_credentials(key, expanded, ordinary)
    return expanded


def read_env_file(path: str | None) -> dict[str, str]:
    """The variables in a file of `NAME=value` lines. The credentials among them are masked from now on.

    Raises:
        ConfigError: The file cannot be read.
    """
    if path is None:
        return {}
    from dotenv import dotenv_values

    try:
        with Path(expand(path, os.environ)).expanduser().open(encoding="utf-8-sig") as file:
            values = {name: value for name, value in dotenv_values(stream=file).items() if value is not None}
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "it is not UTF-8")
        raise ConfigError(f"Cannot read the env file {path}: {reason}.") from None
    for name, value in values.items():
        remember_credentials(name, value)
    return values
