"""The packages that a bundle's host must install: ours, those that the user declares, and those that are imported."""

import re
import tomllib
from collections.abc import Iterator
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from mcpbridge.core.errors import ConfigError
from mcpbridge.core.secrets.credentials import literal_credentials
from mcpbridge.desktop.bundles.contents import read_file

_REQUIREMENT = re.compile(r"([A-Za-z0-9][\w.-]*)\s*(?:\[([^\]]*)\])?\s*([<>=!~;@(].*)?")
_SCRIPT_BLOCK = re.compile(r"(?m)^# /// script\s*$\s((?:^#(?: .*)?\r?$\s)+?)^# ///\s*$")
_OF_AN_EXTRA = re.compile(r"(?:;|and)\s*extra == ['\"]([^'\"]+)['\"]$")


class Requirements:
    """Collects them. mcpbridge itself is never among them, since the bundle carries it.

    Raises:
        ConfigError: mcpbridge is not installed, so its own requirements are not known.
    """

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.python = [">=3.11"]
        self._names: set[str] = set()
        self._declared: set[str] = set()
        self._add_ours(None)

    def declare(self, line: str, source: object) -> None:
        """Add one requirement, which `source` has.

        Raises:
            ConfigError: Another machine could not install it, or it holds a credential.
        """
        parts = _REQUIREMENT.fullmatch(line.strip())
        if parts is not None and _normalized(parts[1]) == "mcpbridge":
            for extra in re.findall(r"[\w-]+", parts[2] or ""):
                self._add_ours(extra)
            return
        if any(literal_credentials("", line)):
            raise ConfigError(f"{source} has a requirement with a credential in it, and a bundle holds none.")
        is_local = "@" in line and not re.search(r"@\s*(\w+\+)?https?://", line)
        if parts is None or is_local or parts[1].endswith((".whl", ".zip", ".tar.gz")):
            raise ConfigError(f"{source} has {line!r}, but a bundle can name only packages that its user can download.")
        self._declared.add(_normalized(parts[1]))
        self._add(line.strip())

    def declare_those_of(self, script: Path) -> None:
        """Add what a script declares: in its own header, or else in a requirements.txt or pyproject.toml beside it.

        Raises:
            ConfigError: As for `declare`, or the declaration cannot be read.
        """
        header = _SCRIPT_BLOCK.search(_text_of(script))
        if header:
            table = _toml(re.sub(r"(?m)^# ?", "", header[1]), script)
            self._declare_table(table, table, script)
        else:
            self.declare_those_in(script.parent)

    def declare_those_in(self, folder: Path) -> None:
        """As `declare_those_of`, for a folder's requirements.txt or pyproject.toml."""
        listed, project = folder / "requirements.txt", folder / "pyproject.toml"
        if listed.is_file():
            for line in _lines_of(listed):
                self.declare(line, listed)
        elif project.is_file():
            document = _toml(_text_of(project), project)
            self._declare_table(document.get("project", {}), document, project)

    def provide(self, module: str) -> list[str] | None:
        """See to it that a top-level module can be imported.

        Returns:
            The requirements that were added for it, at the versions installed here. None if its package is not known.
        """
        packages = _packages_by_module().get(module, [])
        if any(_normalized(each) in self._names for each in (module, *packages)):
            return []
        installed = [metadata.distribution(each) for each in packages]
        # One that came from a folder or a URL may have a stranger's name on PyPI.
        added = [f"{each.name}=={each.version}" for each in installed if not each.read_text("direct_url.json")]
        for line in added:
            self._add(line)
        return added or None

    @property
    def may_provide_more(self) -> bool:
        """Whether a declared package is not installed here, so that its modules are not known."""
        installed = {_normalized(name) for names in _packages_by_module().values() for name in names}
        return bool(self._declared - installed)

    def _declare_table(self, table: dict[str, Any], document: dict[str, Any], source: Path) -> None:
        elsewhere = {_normalized(name) for name in document.get("tool", {}).get("uv", {}).get("sources", {})}
        for line in map(str, table.get("dependencies", ())):
            if _name_in(line) in elsewhere - {"mcpbridge"}:
                raise ConfigError(
                    f"{source} takes {_name_in(line)} from tool.uv.sources, which a bundle does not follow."
                )
            self.declare(line, source)
        if "requires-python" in table and table["requires-python"] not in self.python:
            self.python.append(str(table["requires-python"]))

    def _add_ours(self, extra: str | None) -> None:
        try:
            ours = metadata.requires("mcpbridge") or []
        except metadata.PackageNotFoundError:
            raise ConfigError("To pack, mcpbridge must be installed, as by `pip install /path/to/mcpbridge`.") from None
        for line in ours:
            of_an_extra = _OF_AN_EXTRA.search(line)
            if (of_an_extra[1] if of_an_extra else None) == extra:
                self._add(_OF_AN_EXTRA.sub("", line).strip())

    def _add(self, line: str) -> None:
        self._names.add(_name_in(line))
        if line not in self.lines:
            self.lines.append(line)


def _lines_of(path: Path) -> Iterator[str]:
    for line in re.sub(r"\\\r?\n", " ", _text_of(path)).splitlines():
        line = re.sub(r"(^|\s)#.*|\s--hash[= ]\S+", "", line).strip()
        if line:
            yield line


def _text_of(path: Path) -> str:
    return read_file(path).decode("utf-8-sig", "replace")


def _toml(text: str, source: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"Cannot read the dependencies in {source}: {error}.") from None


@cache
def _packages_by_module() -> dict[str, list[str]]:
    return {module: sorted(set(names)) for module, names in metadata.packages_distributions().items()}


def _name_in(requirement: str) -> str:
    return _normalized(re.split(r"[^\w.-]", requirement.strip())[0])


def _normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
