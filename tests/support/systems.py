"""Which tests run on which system. `--portable` is the set that `make windows` and the workflow run."""

import sys
from pathlib import Path

import pytest

WINDOWS = sys.platform == "win32"
PORTABLE_FOLDERS = {"cli", "desktop", "lifecycle", "windows"}
_TESTS = Path(__file__).parents[1]
_FRAMEWORKS = _TESTS / "frameworks"


def pytest_addoption(parser):
    parser.addoption("--portable", action="store_true", help="run only the tests of what differs between systems")


def pytest_ignore_collect(collection_path, config):
    # Decided before importing, since other test files may need what this system lacks.
    if collection_path == _FRAMEWORKS and config.option.markexpr != "frameworks":
        return True
    if config.option.portable and collection_path.match("test_*.py") and not _in_portable_folder(collection_path):
        return "mark.portable" not in collection_path.read_text("utf-8") or None
    return None


def pytest_collection_modifyitems(items, config):
    for item in items:
        if _FRAMEWORKS in item.path.parents:
            item.add_marker(pytest.mark.frameworks)
        if item.get_closest_marker("posix") and WINDOWS:
            item.add_marker(pytest.mark.skip(reason="Windows has no such thing"))
        if item.get_closest_marker("windows") and not WINDOWS:
            item.add_marker(pytest.mark.skip(reason="needs Windows' Python: make windows"))
    if config.option.portable:
        items[:] = [item for item in items if _in_portable_folder(item.path) or item.get_closest_marker("portable")]


def _in_portable_folder(path):
    return path.relative_to(_TESTS).parts[0] in PORTABLE_FOLDERS
