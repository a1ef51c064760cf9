import json
import logging
import os
import signal
import textwrap
from uuid import uuid4

import pytest

from tests.support.mirrors import mirror, web  # noqa: F401
from tests.support.peers import pinned_launchers  # noqa: F401
from tests.support.processes import CLI
from tests.support.rogue import Rogue
from tests.support.systems import pytest_addoption, pytest_collection_modifyitems, pytest_ignore_collect  # noqa: F401
from tests.support.wire import Wire

os.environ["HAYSTACK_TELEMETRY_ENABLED"] = "False"


def pytest_configure():
    """A run under `nohup` or `&` ignores these signals, and so would each program that a test sends them to.

    A handler, unlike SIG_IGN, is not inherited.
    """
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda number, frame: None)


@pytest.fixture(autouse=True, scope="session")
def _no_stored_tokens(tmp_path_factory):
    os.environ["MCPBRIDGE_DATA_DIR"] = str(tmp_path_factory.mktemp("data"))


@pytest.fixture(autouse=True)
def _no_remembered_listings(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("MCPBRIDGE_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "caches" / uuid4().hex))


@pytest.fixture(autouse=True)
def _log_level_put_back():
    """A command that runs in this process sets the level, which would hide later tests' warnings."""
    yield
    logging.getLogger("mcpbridge").setLevel(logging.NOTSET)


@pytest.fixture
def rogue(tmp_path):
    servers = Rogue(tmp_path)
    yield servers
    servers.end_all()


@pytest.fixture
def connect(rogue):
    """Makes MCPToolsets that are closed afterwards: over an endpoint, or over a rogue server with these flags."""
    from mcpbridge import MCPToolset

    made = []

    def make(*flags, **options):
        endpoint = flags[0] if flags and hasattr(flags[0], "label") else None
        made.append(MCPToolset(endpoint or rogue.endpoint(*flags), **options))
        return made[-1]

    yield make
    for toolset in made:
        toolset.close()


@pytest.fixture
def serve(tmp_path):
    """Runs `mcpbridge serve` over stdio, from another folder, on Python source, a config mapping or a path."""
    wires = []

    def start(target, *flags, env=None, **options):
        path = target
        if isinstance(target, str):
            path = tmp_path / "my_tools.py"
            path.write_text("from mcpbridge import tool\n" + textwrap.dedent(target), "utf-8")
        elif isinstance(target, dict):
            path = tmp_path / "config.json"
            path.write_text(json.dumps(target))
        environment = {**os.environ, "PYTHONUNBUFFERED": "", **(env or {})}
        wires.append(Wire([*CLI, "serve", path, *flags], cwd="/", env=environment, **options))
        return wires[-1]

    yield start
    for wire in wires:
        wire.close()
