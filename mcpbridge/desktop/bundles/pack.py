"""Packing a Python file or a config as a bundle."""

import ast
import io
import json
import os
import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from mcpbridge.config.targets import Target, parse_target
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.runtime.files import replace_file
from mcpbridge.desktop.bundles.contents import APP, Contents, files_in, read_file
from mcpbridge.desktop.bundles.manifest import LIBRARY, About, frame
from mcpbridge.desktop.bundles.portable_config import portable_config
from mcpbridge.desktop.bundles.python_code import PythonCode, import_root
from mcpbridge.desktop.bundles.requirements import Requirements
from mcpbridge.desktop.config_file import ConfigFile
from mcpbridge.desktop.launch import default_name, require_visible_name
from mcpbridge.desktop.paths import absolute
from mcpbridge.gateway.python.contents import load_python

_CONFIG = "bundled-config.json"
_OUR_PACKAGE = Path(__file__).parents[2]


@dataclass(frozen=True)
class Bundle:
    """What was packed."""

    path: Path
    files: list[Path]
    """The user's own files that it carries."""
    variables: list[str]
    """What it asks its user for."""
    notes: list[str]


def pack(
    target: str | os.PathLike[str],
    *,
    output: str | os.PathLike[str] | None = None,
    name: str | None = None,
    version: str = "0.1.0",
    description: str | None = None,
    author: str | None = None,
    include: Sequence[str | os.PathLike[str]] = (),
    packages: Sequence[str] = (),
    env: Sequence[str] = (),
    not_secret: Sequence[str] = (),
) -> Bundle:
    """Write a `.mcpb` bundle that serves `target`. It carries mcpbridge itself, and holds no secret.

    Args:
        target: A Python file, perhaps with `:name`, or a config file.
        output: The file to write. By default NAME.mcpb, in the current folder.
        name: The bundle's. By default, the target's.
        version: The bundle's, as in 1.2.0.
        description: By default, the first line of a Python file's docstring.
        author: Who made it.
        include: More files and folders to carry.
        packages: More requirements, as pip takes them.
        env: More variables to ask for.
        not_secret: Names in the carried files that look like a credential's and are none.

    Raises:
        ConfigError: Nothing was written.
    """
    parsed = parse_target(target, commands=True)
    if parsed.kind == "openapi":
        raise ConfigError("To pack an API, list its description under openapi in a config file, and pack that.")
    if parsed.kind not in ("file", "config"):
        raise ConfigError("A bundle is made of a Python file or a config file. `mcpbridge add` puts a server in one.")
    name = default_name(parsed) if name is None else name
    require_visible_name(name)
    if not re.fullmatch(r"\d+\.\d+\.\d+([-+][\w.+-]+)?", version):
        raise ConfigError("A bundle's version has three numbers, as in 1.2.0.")
    path = absolute(output or re.sub(r"[^\w.-]+", "-", name) + ".mcpb")
    if path.suffix != ".mcpb":
        raise ConfigError("A bundle's file name must end in .mcpb.")

    packing = _Packing(parsed, not_secret)
    for package in packages:
        packing.requirements.declare(package, "--with")
    for variable in env:
        if not re.fullmatch(r"[A-Za-z_]\w*", variable):
            raise ConfigError("--env takes a variable's name and no value. The bundle asks its user for that.")
        packing.contents.ask_for(variable, is_required=True)
    packing.collect([absolute(each) for each in include])
    description = description or packing.summary or f"The tools of {parsed.path.name}."
    archive = packing.archive(About(name, version, description, author or "Unknown"))
    try:
        replace_file(path, archive)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None
    contents = packing.contents
    return Bundle(path, list(contents.files.values()), list(contents.variables), list(dict.fromkeys(contents.notes)))


class _Packing:
    def __init__(self, target: Target, not_secret: Sequence[str]) -> None:
        self._target = target
        self._config = ConfigFile(absolute(target.location)) if target.kind == "config" else None
        self._script = target.path.resolve()  # its neighbours are those of the real file, as when it is served
        self.contents = Contents(self._config.base if self._config else import_root(self._script), not_secret)
        self.requirements = Requirements()
        self.summary = ""
        self._served = _CONFIG
        self._generated: dict[str, bytes] = {}

    def collect(self, include: Sequence[Path]) -> None:
        code = PythonCode(self.contents, self.requirements)
        for path in include:
            self.contents.include(path)
        if self._config is None:
            self._require_tools()
            code.carry_script(self._script)
            script = self.contents.path_from_app(self._script)
            self._served = script + (f":{self._target.name}" if self._target.name else "")
            self.summary = (ast.get_docstring(ast.parse(read_file(self._script))) or "").partition("\n")[0]
        else:
            document = portable_config(self._config, self.contents, code)
            self._generated[f"{APP}/{_CONFIG}"] = json.dumps(document, indent=2).encode()
            lock = self._config.read().lock_path
            if os.path.lexists(lock):
                self._generated[f"{APP}/{_CONFIG}.lock"] = read_file(lock)
        code.check_included()
        code.require_packages()

    def _require_tools(self) -> None:
        try:
            load_python(self._target.path, self._target.name)
        except ConfigError as error:
            if not str(error).startswith("Cannot import"):
                raise
            # It may need a variable or a package that only the bundle's user will have.
            self.contents.notes.append(f"Its tools were not checked. {error}")

    def archive(self, about: About) -> bytes:
        texts = frame(about, self._served, self.contents.variables, self.requirements)
        members = {name: text.encode() for name, text in texts.items()}
        members |= {str(place): read_file(path) for place, path in self.contents.files.items()}
        members |= self._generated
        for name, content in members.items():
            self.contents.refuse_repeats(name, content)
        for path in files_in(_OUR_PACKAGE):
            members[f"{LIBRARY}/mcpbridge/{path.relative_to(_OUR_PACKAGE).as_posix()}"] = read_file(path)
        members |= _our_licence()
        programs = [str(place) for place, path in self.contents.files.items() if path.stat().st_mode & 0o100]
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, content in members.items():
                member = zipfile.ZipInfo(name)  # with a fixed date, so that the same files give the same bundle
                member.external_attr = (0o100755 if name in programs else 0o100644) << 16
                archive.writestr(member, content, zipfile.ZIP_DEFLATED)
        return buffer.getvalue()


def _our_licence() -> dict[str, bytes]:
    text = metadata.distribution("mcpbridge").read_text("licenses/LICENSE")
    return {f"{LIBRARY}/LICENSE": text.encode()} if text else {}
