"""pack: a bundle runs elsewhere, asks for its variables and holds no secret."""

import json
import os
import re
import shutil
import sys
import tomllib
import zipfile
from importlib.metadata import version
from pathlib import Path

import pytest

from mcpbridge import ConfigError, lock_config
from mcpbridge.desktop.bundles.pack import pack
from tests.support.bundles import NOTES, unpacked
from tests.support.homes import home  # noqa: F401
from tests.support.wire import Wire, text

TOOL = "from mcpbridge import tool\n@tool\ndef t() -> str: return ''\n"


@pytest.fixture(autouse=True)
def _own_imports(monkeypatch):
    """Packing imports the target."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)
    yield
    for name in {"notes", "wording", "shelf", "shelf.titles", "t"} - before:
        sys.modules.pop(name, None)


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content, encoding="utf-8")


def members(bundle):
    with zipfile.ZipFile(bundle.path) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def dependencies(bundle):
    return tomllib.loads(members(bundle)["pyproject.toml"])["project"]["dependencies"]


def started(bundle, folder, **answers):
    """With this Python in uv's place. tests/interop runs the manifest's own command."""
    _, env = unpacked(bundle.path, folder, answers)
    return Wire([sys.executable, folder / "main.py"], cwd=folder.parent, env={**os.environ, **env})


def test_a_file_takes_along_what_it_imports_and_asks_for_what_it_reads(monkeypatch):
    monkeypatch.setenv("NOTES_TOKEN", "shell-marker")
    write({**NOTES, "unrelated.py": "", ".env": "NOTES_TOKEN=file-marker"})
    bundle = pack("notes.py")
    packed = members(bundle)
    own = {name for name in packed if not name.startswith("lib/")}
    carried = {"app/notes.py", "app/wording.py", "app/shelf/__init__.py", "app/shelf/titles.py"}
    assert own == {"manifest.json", "pyproject.toml", "main.py", *carried}
    assert {"lib/mcpbridge/cli/main.py", "lib/LICENSE"} <= packed.keys()
    assert not [name for name in own if "-marker" in packed[name] or str(Path.cwd()) in packed[name]]
    manifest = json.loads(packed["manifest.json"])
    asked = {each["title"]: (each["required"], each["sensitive"]) for each in manifest["user_config"].values()}
    assert asked == {"NOTES_TOKEN": (True, True), "GREETING": (False, False)}
    assert (manifest["name"], manifest["description"]) == ("notes", "Keeps notes.")
    names = [re.match(r"[\w.-]+", each)[0] for each in dependencies(bundle)]
    assert {"mcp", "iniconfig"} <= set(names) and not {"mcpbridge", "pytest"} & set(names)
    first = bundle.path.read_bytes()
    assert pack("notes.py").path.read_bytes() == first


@pytest.mark.slow
def test_a_config_runs_elsewhere_with_its_lock_and_each_servers_own_secret(tmp_path):
    server = "import os\nfrom mcpbridge import tool\n@tool\ndef tell() -> str: return os.environ['TOKEN'][::-1]\n"
    write({**NOTES, "servers/teller.py": server, "b.env": "TOKEN=second-marker"})
    entry = {"command": sys.executable, "args": ["-m", "mcpbridge", "serve", "servers/teller.py"]}
    servers = {"a": {**entry, "env": {"TOKEN": "first-marker"}}, "b": {**entry, "envFile": "b.env"}}
    write({"all.json": json.dumps({"local": ["notes.py"], "mcpServers": servers, "middleware": ["audit"]})})
    lock_config("all.json")
    lock = json.loads(Path("all.json.lock").read_text())
    lock["servers"]["b"]["tools"]["tell"]["description"] = "As it was approved."
    write({"all.json.lock": json.dumps(lock)})
    bundle = pack("all.json", output=tmp_path / "all.mcpb")
    packed = members(bundle)
    assert not [name for name in packed if not name.startswith("lib/") and re.search(r"-marker|pytest-", packed[name])]
    asked = json.loads(packed["manifest.json"])["user_config"]
    assert [key for key, each in asked.items() if each["sensitive"]] == ["a_token", "b_token", "notes_token"]
    shutil.rmtree("servers")
    with started(bundle, tmp_path / "elsewhere", a_token="one", b_token="two", notes_token="abc") as wire:
        assert text(wire.call("a__tell")) == "eno"
        assert text(wire.call("greet")) == "Hello, Tea! 3"
        assert set(wire.tools()) == {"a__tell", "greet"}


def test_what_another_machine_must_have_is_named():
    arguments = ["-y", "files", str(Path.home() / "notes"), "./data", "--rules=rules.txt", "${LEVEL:-1}"]
    servers = {
        "files": {"command": "npx", "args": arguments},
        "web": {"url": "http://127.0.0.1:1/mcp", "headers": {"Authorization": "Bearer ${INNOCENT}"}},
        "off": {"command": "x", "disabled": True, "env": {"TOKEN": "off-marker"}},
    }
    write({"c.json": json.dumps({"mcpServers": servers}), "data/a.txt": "", "rules.txt": ""})
    bundle = pack("c.json")
    packed = members(bundle)
    (files, _) = json.loads(packed["app/bundled-config.json"])["mcpServers"].values()
    moved = ["${userHome}/notes", "${workspaceFolder}/data", "--rules=${workspaceFolder}/rules.txt"]
    assert files["args"] == ["-y", "files", *moved, "${LEVEL:-1}"]
    assert all(part in "\n".join(bundle.notes) for part in ("needs npx", "${userHome}/notes", "./data"))
    asked = json.loads(packed["manifest.json"])["user_config"]
    assert (asked["innocent"]["sensitive"], asked["level"]["required"]) == (True, False)
    assert "app/data/a.txt" in members(pack("c.json", include=["data"])).keys() - packed.keys()


@pytest.mark.parametrize(
    "files",
    [
        {"requirements.txt": "# pinned\nsome-package==1.0 \\\n  --hash=sha256:0\nmcpbridge[haystack]\n"},
        {"pyproject.toml": "[project]\ndependencies = ['some-package==1.0', 'MCPBridge[haystack] @ file:///x']"},
    ],
)
def test_declared_dependencies_are_installed_but_never_mcpbridge(files):
    write({**files, "t.py": TOOL})
    listed = dependencies(pack("t.py"))
    assert "some-package==1.0" in listed and any(each.startswith("haystack-ai") for each in listed)
    assert "mcpbridge" not in " ".join(listed).lower() and "extra" not in " ".join(listed)


def test_an_import_that_is_not_declared_gets_the_installed_version():
    write({"t.py": "import pluggy\ntry:\n  import nowhere\nexcept ImportError: pass\n" + TOOL})
    assert dependencies(pack("t.py"))[-1] == f"pluggy=={version('pluggy')}"


@pytest.mark.parametrize(
    ("files", "options", "complaint"),
    [
        ({"t.py": "x = 1"}, {}, "holds no tools"),
        ({"t.py": "def broken(:"}, {}, "line 1"),
        ({"t.py": "import nowhere\n" + TOOL}, {}, "imports nowhere.*--with"),
        ({"t.py": TOOL + "API_KEY = 'code-marker'"}, {}, "Line 4 .*API_KEY"),
        ({"t.py": TOOL + "import os\nos.getenv('TOKEN', 'code-marker')"}, {}, "Line 5 .*TOKEN"),
        ({"t.py": TOOL + "print('postgres://me:code-marker@127.0.0.1')"}, {}, "password"),
        ({"d/a.json": '{"password": "data-marker"}'}, {"include": ["d"]}, "Line 1 .*password"),
        ({"d/more.py": "SECRET = 'code-marker'"}, {"include": ["d"]}, "Line 1 .*SECRET"),
        ({".env": ""}, {"include": [".env"]}, "file of secrets"),
        ({"requirements.txt": "-e ../mine"}, {}, "can download"),
        ({"requirements.txt": "a @ https://me:url-marker@127.0.0.1"}, {}, "credential"),
        ({}, {"include": ["gone"]}, "Cannot read"),
        ({}, {"output": "t.py"}, "end in .mcpb"),
        ({}, {"version": "1"}, "three numbers"),
        ({}, {"env": ["A=env-marker"]}, "no value"),
    ],
)
def test_what_cannot_be_packed_is_explained(files, options, complaint):
    write({"t.py": TOOL, **files})
    with pytest.raises(ConfigError, match=complaint) as raised:
        pack("t.py", **options)
    assert "-marker" not in str(raised.value)
    assert not list(Path().glob("*.mcpb"))


def test_a_name_can_be_declared_no_secret():
    write({"t.py": TOOL + "END_TOKEN = 'end-of-text'\nSORT_KEY = 'surname-first'"})
    assert pack("t.py", not_secret=["END_TOKEN"]).path.exists()
