"""The user's files that go into a bundle, and what it must ask its own user for."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from mcpbridge.core.errors import ConfigError
from mcpbridge.core.runtime.system import DESKTOP_VARIABLES
from mcpbridge.core.secrets.credentials import literal_credentials, looks_generated, names_a_credential

APP = PurePosixPath("app")
"""Where the target lies in a bundle, and the folder that it runs in."""
_KEY_FILES = re.compile(r"(?i)\.env(\..*)?|.*\.(env|key|p12|pfx)|id_(rsa|ecdsa|ed25519)")
_SHORTEST_SECRET = 8


@dataclass
class Variable:
    """One that the bundle's user is asked for."""

    is_required: bool
    is_secret: bool


class Contents:
    """Collects what a bundle carries.

    Args:
        base: The folder that becomes `APP`.
        not_secret: Names in the user's files that look like a credential's and are none.
    """

    def __init__(self, base: Path, not_secret: Collection[str] = ()) -> None:
        self.base, self._not_secret = base, not_secret
        self.files: dict[PurePosixPath, Path] = {}
        """By place in the bundle."""
        self.included: list[Path] = []
        """The files and folders that the user has named."""
        self.variables: dict[str, Variable] = {}
        self.notes: list[str] = []
        self.secrets: set[str] = set()
        """Values that were taken out, and that no file may repeat."""
        self._folders = {base: APP}

    def place_of(self, path: Path) -> PurePosixPath:
        """Where `path` goes. Files of one folder stay neighbours."""
        folder = next((each for each in self._folders if path.is_relative_to(each)), None)
        if folder is None:
            folder = path.parent
            self._folders[folder] = PurePosixPath("external", str(len(self._folders)))
        return self._folders[folder] / path.relative_to(folder).as_posix()

    def path_from_app(self, path: Path) -> str:
        """How a program that runs in `APP` names the carried `path`."""
        place = self.place_of(path)
        return str(place.relative_to(APP)) if place.is_relative_to(APP) else f"../{place}"

    def carry(self, path: Path) -> None:
        """Take a file along as it is.

        Raises:
            ConfigError: It cannot be read, or it holds a secret.
        """
        if _KEY_FILES.fullmatch(path.name):
            raise ConfigError(f"{path} is a file of secrets, and a bundle holds none. Use environment variables.")
        content = read_file(path)
        if re.search(rb"-----BEGIN [A-Z ]*PRIVATE KEY-----\s", content):
            raise ConfigError(f"{path} holds a private key, and a bundle holds no secret.")
        if path.suffix != ".py" and b"\0" not in content:  # Python is checked when it is parsed
            for number, line in enumerate(content.decode(errors="replace").splitlines(), 1):
                self.refuse_secret(f"Line {number} of {path}", "", line.strip()[:10_000])
        self.files[self.place_of(path)] = path

    def include(self, path: Path) -> None:
        """Take a file or a whole folder along.

        Raises:
            ConfigError: As for `carry`.
        """
        self.place_of(path)
        self.included.append(path)
        for file in files_in(path) if path.is_dir() else [path]:
            self.carry(file)

    def has(self, path: Path) -> bool:
        """Whether that file, or something in that folder, is carried."""
        return any(each.is_relative_to(path) for each in self.files.values())

    def ask_for(self, name: str, *, is_required: bool, is_secret: bool = False) -> None:
        """Have the bundle's user asked for an environment variable."""
        if name in DESKTOP_VARIABLES:
            return
        variable = self.variables.setdefault(name, Variable(False, names_a_credential(name)))
        variable.is_required |= is_required
        variable.is_secret |= is_secret or any(literal_credentials(name, os.environ.get(name, "")))

    def refuse_secret(self, place: str, name: str, text: str) -> None:
        """Raises ConfigError if `text`, which a file calls `name`, is surely a credential or holds one."""
        for called, value in literal_credentials(name, text, self._not_secret):
            is_sure = called.startswith("the password in") or names_a_credential(called, surely=True)
            is_a_value = len(value) >= _SHORTEST_SECRET and not re.search(r"[\s{}<>()]|^[A-Z_]+$", value)
            if looks_generated(value) or (is_sure and is_a_value):
                raise ConfigError(
                    f"{place} spells out a credential ({called}), and a bundle holds none. Read it from an "
                    "environment variable, which the bundle then asks for. If it is no secret, use --not-secret NAME."
                )

    def refuse_repeats(self, name: object, content: bytes) -> None:
        """Raises ConfigError if `content` repeats one of `secrets`."""
        if any(secret.encode() in content for secret in self.secrets if len(secret) >= _SHORTEST_SECRET):
            raise ConfigError(f"{name} repeats one of the config's secrets, and a bundle holds none. Take it out.")


def files_in(folder: Path) -> Iterator[Path]:
    """The files in a folder, at any depth, but for hidden ones and Python's caches."""
    for path in sorted(folder.rglob("*")):
        parts = path.relative_to(folder).parts
        if path.is_file() and not any(part.startswith(".") or part == "__pycache__" for part in parts):
            yield path


def read_file(path: Path) -> bytes:
    """Raises ConfigError if it cannot be read."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
