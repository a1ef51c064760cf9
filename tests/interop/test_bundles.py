"""Bundles from a plain install: the official validator takes them, and uv runs them on another "machine"."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.bundles import NOTES, unpacked
from tests.support.peers import NODE, NODE_MODULES, entry, node_program
from tests.support.processes import ROOT, run
from tests.support.wire import Wire, text

pytestmark = [pytest.mark.interop, pytest.mark.timeout(300)]
PROGRAMS = Path(sys.executable).parent
MCPB = [NODE, NODE_MODULES / ".bin" / "mcpb"]


@pytest.fixture(scope="module")
def uvx(tmp_path_factory):
    """Runs a plain install that uv makes from this checkout, in its cache."""
    source = tmp_path_factory.mktemp("source")  # a copy, since building leaves files behind
    shutil.copytree(ROOT / "mcpbridge", source / "mcpbridge")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    command = [PROGRAMS / "uvx", "-q", "-p", sys.executable, "-c", ROOT / "constraints.txt", "--from", source]
    return lambda *arguments, **options: run(*command, "mcpbridge", *arguments, **options)


@pytest.fixture
def project(tmp_path):
    for name, content in NOTES.items():
        path = tmp_path / "project" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    return tmp_path / "project"


def installed(bundle, project, **answers):
    """Started by the manifest's own command, once the packed project is gone."""
    shutil.rmtree(project)
    folder = project.with_name("Claude Extensions")
    command, env = unpacked(bundle, folder, answers)
    validated = run(*MCPB, "validate", folder / "manifest.json")
    assert validated.returncode == 0 and "validation passes" in validated.stdout, validated.stdout + validated.stderr
    assert run(*MCPB, "unpack", bundle, project.with_name("by mcpb")).returncode == 0
    assert not [path for path in folder.rglob("*") if path.is_file() and b"-marker" in path.read_bytes()]
    (tools := project.with_name("bin")).mkdir()
    (tools / "uv").symlink_to(PROGRAMS / "uv")
    path = os.pathsep.join([str(tools), os.defpath])
    return Wire(command, cwd="/", env={**os.environ, "PATH": path, "UV_PYTHON": sys.executable, **env})


def test_a_python_file(uvx, project, tmp_path):
    bundle = tmp_path / "notes.mcpb"
    packed = uvx("pack", "notes.py", "-o", bundle, cwd=project, env={"NOTES_TOKEN": "shell-marker"})
    assert packed.returncode == 0 and "asks its user for NOTES_TOKEN, GREETING" in packed.stdout, packed.stderr
    with installed(bundle, project, notes_token="abcd", greeting="Hi") as wire:
        assert wire.handshake["result"]["serverInfo"]["name"] == "notes"
        assert text(wire.call("greet")) == "Hi, Tea! 4"


def test_a_config(uvx, project, tmp_path):
    everything = {**entry(node_program("server-everything")), "env": {"API_TOKEN": "config-marker"}}
    (project / "all.json").write_text(json.dumps({"local": ["notes.py"], "mcpServers": {"demo": everything}}))
    bundle = tmp_path / "all.mcpb"
    packed = uvx("pack", "all.json", "-o", bundle, cwd=project)
    assert packed.returncode == 0 and "must be on the machine" in packed.stdout, packed.stderr
    with installed(bundle, project, notes_token="abc", demo_api_token="the user's") as wire:
        assert text(wire.call("greet")) == "Hello, Tea! 3"
        seen = json.loads(text(wire.call("demo__get-env")))
        assert seen["API_TOKEN"] == "the user's" and "NOTES_TOKEN" not in seen


@pytest.mark.parametrize("command", [("install", "cursor", "notes.py"), ("import", "cursor", "servers.yaml")])
def test_no_clients_entry_names_uvs_cache(uvx, project, command):
    (client := project / "mcp.json").write_text(before := '{"mcpServers": {"a": {"command": "x"}}}')
    refused = uvx(*command, "--config-path", client, cwd=project)
    assert refused.returncode == 1 and "uv tool install" in refused.stderr and "source" in refused.stderr
    assert client.read_text() == before
