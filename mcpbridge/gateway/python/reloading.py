"""Importing the user's own code again when one of its files is saved."""

import importlib
import sys
import sysconfig
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType

from mcpbridge.gateway.python.imports import OUR_FOLDER, failed_files
from mcpbridge.gateway.watch import Status, status_of

Fingerprint = frozenset[tuple[Path, Status]]
UNEDITED: Fingerprint = frozenset()


class UsersCode:
    """The modules that are imported from now on, but for Python's own, installed packages and mcpbridge."""

    def __init__(self) -> None:
        self._before = set(sys.modules)
        self._began = time.time_ns()
        self._first_seen: dict[Path, Status] = {}

    def fingerprint(self) -> Fingerprint:
        """How the edited files stand. A file that is merely imported later, as inside a tool, does not change it."""
        files = {Path(each.__file__) for each in self._modules().values() if getattr(each, "__file__", None)}  # type: ignore[arg-type]
        now = {path: status_of(path) for path in (*self._first_seen, *files, *filter(_is_users, failed_files.copy()))}
        for path in now.keys() - self._first_seen.keys():
            status = now[path]
            was_saved_meanwhile = status is not None and self._began < status[0] <= time.time_ns()
            self._first_seen[path] = None if was_saved_meanwhile else status
        return frozenset((path, status) for path, status in now.items() if status != self._first_seen[path])

    @contextmanager
    def imported_afresh(self) -> Iterator[None]:
        """Within it, an import reads the files again. If it ends in an error, the old modules are put back."""
        old = self._modules()
        for name in old:
            del sys.modules[name]
        for path, _ in self.fingerprint():
            with suppress(OSError):  # Python trusts it if the file has the same size and second
                Path(cache_from_source(str(path))).unlink()
        importlib.invalidate_caches()
        try:
            yield
        except BaseException:
            self.fingerprint()  # so that the files which the attempt brought in are followed too
            for name in self._modules():
                del sys.modules[name]
            sys.modules.update(old)
            raise

    def _modules(self) -> dict[str, ModuleType]:
        later = {name: module for name, module in sys.modules.copy().items() if name not in self._before}
        return {name: module for name, module in later.items() if _is_users_module(module)}


def _is_users_module(module: object) -> bool:
    attributes = vars(module) if type(module) is ModuleType else {}  # a lazy module would load if it were asked
    if file := attributes.get("__file__"):
        return str(file).endswith(".py") and _is_users(file)
    spec = attributes.get("__spec__")
    folders = list(getattr(spec, "submodule_search_locations", None) or ())  # a package with no __init__.py
    return bool(folders) and all(map(_is_users, folders))


@cache
def _is_users(file: Path | str) -> bool:
    path = Path(file).resolve()
    if {"site-packages", "dist-packages"} & set(path.parts):
        return False
    return not any(path.is_relative_to(Path(each).resolve()) for each in (OUR_FOLDER, sysconfig.get_path("stdlib")))
