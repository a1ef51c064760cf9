"""`${caller:NAME}` and `${caller.name}`: each caller's own values, and where they may stand in a setting."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from urllib.parse import quote

from mcpbridge.core.errors import ConfigError
from mcpbridge.core.redaction import mask_while_alive
from mcpbridge.core.secrets.credentials import CALLERS_NAME, is_known_secret, may_be_secret, names_a_credential

SETTINGS = (
    *("url", "token", "headers", "args", "env", "cwd"),
    *("base_url", "credentials", "server_variables", "fixed_arguments"),
)
"""The keys of an entry in which such a reference may stand."""
_PLAIN_NAME = re.compile(r"\w[\w@.+-]*(?<!\.)")
_WHOLE_NAME = re.compile(r"\w[^/\\]*(?<![. ])")
_DEVICE = re.compile(r"(?i)(con|prn|aux|nul|com\w|lpt\w) *(\..*)?")  # on Windows, in any folder


def env_file_in(folder: str, name: str) -> str:
    """The env file of the caller of that name. No name leads out of `folder`, and no two lead to the same file."""
    return os.path.join(folder, quote(name, safe="@+", errors="surrogatepass") + ".env")  # noqa: PTH118


def read_callers_file(path: str) -> dict[str, str]:
    """Its values are literal, since `${X}` in one would be a way to the gateway's own environment.

    Raises:
        FileNotFoundError: There is none with exactly that name.
        ConfigError: It cannot be read.
    """
    from dotenv import dotenv_values

    file = Path(path)
    try:
        # Windows and macOS would open ada.env for Ada, and Windows a device for CON.
        if file.name not in os.listdir(file.parent):  # noqa: PTH208
            raise FileNotFoundError(path)
        with file.open(encoding="utf-8-sig") as stream:
            values = dotenv_values(stream=stream, interpolate=False)
    except FileNotFoundError:
        raise
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"their env file cannot be read: {getattr(error, 'strerror', 'it is not UTF-8')}.") from None
    return {name: value for name, value in values.items() if value and value.strip()}


class CallerVariables:
    """What one caller's references stand for. The secrets among the values are masked while this object lives."""

    def __init__(self, name: str, values: Mapping[str, str]) -> None:
        self.name, self.values = name, dict(values)
        self._masked: set[tuple[str, str]] = set()

    def fill(self, setting: str, found: re.Match[str], key: str, ordinary: Collection[str]) -> str:
        """The text in place of one reference.

        Args:
            setting: One of `SETTINGS`.
            found: The reference in its text. Its second group is what stands between the braces.
            key: The header, flag or variable that the text is the value of.
            ordinary: Names that the user has declared to be no credential's.

        Raises:
            ConfigError: The value would change the meaning of what is around it.
        """
        is_name, variable = found[2] == CALLERS_NAME, found[2].removeprefix("caller:")
        value = self.name if is_name else self.values[variable]
        if value != self.name and variable not in ordinary and key not in ordinary:
            self._mask("token" if setting == "credentials" else key, variable, value)
        fault = _fault_of_name(setting, value, found) if is_name else None
        fault = fault or _fault_of_value(setting, value, found)
        if fault is not None:
            what = "their name" if is_name else f"their {variable}"
            fix = " Give them a variable for it in their env file, and write ${caller:NAME}." if is_name else ""
            raise ConfigError(f"{what} cannot stand in {setting}, since {fault}.{fix}")
        if setting == "server_variables" or (setting == "url" and found.start() > 0):
            return quote(value, safe="" if is_name else ":")  # a variable may hold a host and its port
        return value

    def _mask(self, key: str, variable: str, value: str) -> None:
        if (key, variable) in self._masked:
            return
        self._masked.add((key, variable))
        if is_known_secret(variable, value) or is_known_secret(key, value):
            mask_while_alive(self, [value, quote(value, safe=":")], [])
        elif may_be_secret(variable, value) or names_a_credential(key):
            mask_while_alive(self, [], [value, quote(value, safe=":")])


def _fault_of_name(setting: str, name: str, found: re.Match[str]) -> str | None:
    """Whoever signs up with an issuer may have chosen it."""
    if not name.isprintable() or name != name.strip():
        return "it has a control character, or a space at one end"
    is_whole = found[0] == found.string
    if setting in ("url", "server_variables"):
        return "it would choose the server" if setting == "url" and found.start() == 0 else None
    if is_whole and setting in ("token", "headers", "credentials"):
        return None
    # Within a longer text, a shell or a cookie's parser may read it. Alone, it may still be a path or a flag.
    if not (_WHOLE_NAME if is_whole else _PLAIN_NAME).fullmatch(name) or _DEVICE.fullmatch(name):
        return "it could be taken for a path, a flag or a command"
    return None


def _fault_of_value(setting: str, value: str, found: re.Match[str]) -> str | None:
    if "\0" in value:
        return "it has a NUL character"
    if setting in ("token", "headers", "credentials") and not re.fullmatch(r"[\t -~]*", value):
        return "it has a line break or another character that HTTP forbids"
    if setting in ("url", "server_variables") and value in (".", ".."):
        return "it would lead to another path"
    if setting == "args" and found.start() == 0 and value.startswith("-"):
        return "it would be taken for a flag; write it as --flag=VALUE"
    if setting == "cwd" and found.start() == 0 and not Path(value).expanduser().is_absolute():
        return "it is no absolute path"
    return None
