"""Other people's programs, as `make peers` installs them. Tests that use them are marked `interop`."""

import os
import shlex

import pytest

from tests.support.processes import ROOT

PEERS = ROOT / ".peers"
NODE_MODULES = PEERS / "node" / "node_modules"
NODE = str(NODE_MODULES / ".bin" / "node")
OLD_SDK_PYTHON = str(PEERS / "sdk1" / "bin" / "python")


def node_program(name, *arguments):
    """The command line of @modelcontextprotocol/NAME, such as server-everything or conformance."""
    return [NODE, str(NODE_MODULES / "@modelcontextprotocol" / name / "dist" / "index.js"), *map(str, arguments)]


def python_server(name, *arguments):
    """The command line of mcp-server-NAME: time or git."""
    return [str(PEERS / name / "bin" / f"mcp-server-{name}"), *map(str, arguments)]


def entry(command):
    return {"command": command[0], "args": command[1:]}


@pytest.fixture
def pinned_launchers(tmp_path, monkeypatch):
    """The folder, first on the PATH, of an npx and a uvx that start the pinned servers and download nothing."""
    node, entry_point = node_program("PACKAGE")
    launchers = {
        "npx": f'name=${{2#*/}}; shift 2; exec {shlex.quote(node)} {_with_name(entry_point)} "$@"',
        "uvx": f'name=${{1#mcp-server-}}; shift; exec {_with_name(*python_server("PACKAGE"))} "$@"',
    }
    for name, script in launchers.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return tmp_path


def _with_name(path):
    return '"$name"'.join(map(shlex.quote, path.split("PACKAGE")))
