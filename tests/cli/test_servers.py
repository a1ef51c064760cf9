"""add, remove, enable, disable and lock --only."""

import json
import os
import stat
import sys
from pathlib import Path

import pytest

from mcpbridge import check_lock
from mcpbridge.config.reader import read_config
from tests.support.homes import home  # noqa: F401
from tests.support.mirror_server import define

FILES = {
    "c.yaml": "# mine\nmcpServers:\n    a: {command: x}  # first\n\n# the end\n",
    "c.json": '// mine\n{\n\t"mcpServers": {\n\t\t"a": {"command": "x"} // first\n\t}\n}\n',
    "c.toml": '# mine\n[mcpServers.a]\ncommand = "x"  # first\n\n# the end\n[x-notes]\nn = 1\n',
}


@pytest.mark.parametrize("name", FILES)
def test_each_edit_is_undone_to_the_byte(command, mirror, name):
    (path := Path(name)).write_bytes(FILES[name].encode())
    entry = mirror()
    code, shown, _ = command("add", name, "b", "--", entry["command"], *entry["args"])
    assert code == 0 and shown.startswith("Added 'b' (2 tools)")
    added = path.read_bytes()
    assert command("disable", name, "a")[0] == 0 and read_config(path).servers["a"].disabled
    assert command("disable", name, "a")[1].startswith("Nothing changed")
    assert command("enable", name, "a")[0] == 0 and path.read_bytes() == added
    assert "mirror_server.py" in command("remove", name, "b", "--dry-run")[1] and path.read_bytes() == added
    assert command("remove", name, "b")[0] == 0 and path.read_bytes() == FILES[name].encode()


def test_a_url_is_tried_with_its_secret_which_goes_to_an_env_file(command, web):
    url = web(intercept=lambda handler, _: handler.headers["X-Api-Key"] != "key-marker" and handler.reply(401))
    code, _, error = command("add", "c.yaml", "web", url)
    assert code == 1 and "401" in error and list(Path().iterdir()) == []
    code, shown, _ = command("add", "c.yaml", "web", url, "--header", "X-Api-Key: key-marker")
    assert code == 0 and "marker" not in shown + Path("c.yaml").read_text()
    assert os.name == "nt" or stat.S_IMODE(Path("c.private/web.env").stat().st_mode) == 0o600
    assert command("call", "c.yaml", "web__seen")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["add", "c.yaml", "b", "--", sys.executable, "-c", "raise SystemExit('no database')"], "no database"),
        (["add", "c.yaml", "a", "--", "y"], "--force"),
        (["add", "c.yaml", "b", "--token-env", "T", "--", "y"], "for a URL"),
        (["add", "c.txt", "b", "--", "y"], "JSON, YAML or TOML"),
        (["remove", "c.yaml", "b"], "It has: a."),
        (["enable", "c.yml", "a"], "Did you mean 'c.yaml'?"),
    ],
)
def test_a_mistake_changes_nothing(command, arguments, cause):
    Path("c.yaml").write_text(FILES["c.yaml"])
    code, _, error = command(*arguments)
    assert code == 1 and cause in error
    assert [each.read_text() for each in Path().iterdir()] == [FILES["c.yaml"]]


@pytest.mark.slow
def test_only_approves_those_names_and_needs_only_their_server(command, mirror):
    servers = {"a": mirror(tools=[define("one"), define("two")]), "b": mirror()}
    Path("c.json").write_text(json.dumps({"mcpServers": servers}))
    assert "Lock the whole config first" in command("lock", "c.json", "--only", "a__one")[2]
    assert command("lock", "c.json")[0] == 0
    before = json.loads(Path("c.json.lock").read_text())["servers"]
    changed = [define("one", title="New"), define("two", title="New")]
    Path(servers["a"]["args"][1]).write_text(json.dumps({"tools": changed}))
    Path(servers["b"]["args"][1]).unlink()  # so that it cannot start
    assert "Did you mean 'a__one'" in command("lock", "c.json", "--only", "a__onne")[2]
    code, shown, _ = command("lock", "c.json", "--only", "a__one")
    assert code == 0 and shown.startswith("changed a: one") and "Still not approved: 1 other" in shown
    assert [each.tool for each in check_lock("c.json", only="a__*").drift] == ["two"]
    assert json.loads(Path("c.json.lock").read_text())["servers"]["b"] == before["b"]
