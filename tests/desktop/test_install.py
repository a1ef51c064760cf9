import json
import os
import shlex
import stat
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

from mcpbridge import ConfigError
from mcpbridge.config.targets import parse_target
from mcpbridge.core.runtime.system import DESKTOP_PATH
from mcpbridge.desktop import install as installer
from mcpbridge.desktop.clients import CLIENTS, client_named
from mcpbridge.desktop.install import uninstall
from mcpbridge.desktop.servers import add_server
from tests.support.homes import home  # noqa: F401
from tests.support.processes import cli, eventually
from tests.support.rogue import ROGUE
from tests.support.systems import WINDOWS
from tests.support.wire import Wire, text

install = partial(installer.install, check=False)
TOOLS = "from mcpbridge import tool\n@tool\ndef add(a: int, b: int) -> int:\n    return a + b\n"


@pytest.fixture
def tools():
    Path("my tools.py").write_text(TOOLS)
    return "my tools.py"


@pytest.fixture
def cursor_file():
    (path := Path.home() / ".cursor" / "mcp.json").parent.mkdir()
    return path


def config_with(**entry):
    Path("all.json").write_text(json.dumps({"mcpServers": {"one": entry}}))
    return "all.json"


def entry_of(done):
    data = (tomllib.loads if done.path.suffix == ".toml" else json.loads)(done.path.read_text(encoding="utf-8-sig"))
    return next(data[key] for key in ("mcpServers", "servers", "mcp_servers") if key in data)[done.name]


@pytest.mark.parametrize(
    ("client", "platform", "expected"),
    [
        ("claude-desktop", "linux", ".config/Claude/claude_desktop_config.json"),
        ("claude-desktop", "darwin", "Library/Application Support/Claude/claude_desktop_config.json"),
        ("claude-desktop", "win32", "AppData/Roaming/Claude/claude_desktop_config.json"),
        ("vscode", "linux", ".config/Code/User/mcp.json"),
        ("vscode", "darwin", "Library/Application Support/Code/User/mcp.json"),
        ("vscode", "win32", "AppData/Roaming/Code/User/mcp.json"),
        ("claude-code", "darwin", ".claude.json"),
        ("cursor", "win32", ".cursor/mcp.json"),
        ("codex", "win32", ".codex/config.toml"),
    ],
)
def test_where_each_client_keeps_its_file(client, platform, expected):
    assert client_named(client).config_path(platform) == Path.home() / expected


def test_moved_folders_and_the_store_build_are_found(tmp_path, monkeypatch):
    for name in ("APPDATA", "LOCALAPPDATA", "XDG_CONFIG_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    assert client_named("vscode").config_path("win32") == tmp_path / "APPDATA/Code/User/mcp.json"
    assert client_named("vscode").config_path("linux") == tmp_path / "XDG_CONFIG_HOME/Code/User/mcp.json"
    assert client_named("codex").config_path() == tmp_path / "CODEX_HOME/config.toml"
    assert client_named("claude-code").config_path() == tmp_path / "CLAUDE_CONFIG_DIR/.claude.json"
    (store := tmp_path / "LOCALAPPDATA/Packages/Claude_abc/LocalCache/Roaming").mkdir(parents=True)
    assert client_named("claude-desktop").config_path("win32") == store / "Claude/claude_desktop_config.json"


@pytest.mark.parametrize("client", CLIENTS, ids=lambda client: client.name)
def test_installing_twice_changes_nothing_and_uninstalling_removes_it(client, tools):
    done = install(client.name, tools)
    entry, written = entry_of(done), done.path.read_bytes()
    assert (done.action, done.name, done.backup) == ("added", "my-tools", None)
    assert (entry["command"], entry["args"][-2:]) == (sys.executable, ["serve", str(Path.cwd() / tools)])
    assert entry.get("type") == ("stdio" if client.name in ("claude-code", "vscode") else None)
    assert WINDOWS or stat.S_IMODE(done.path.stat().st_mode) == 0o600
    assert install(client.name, tools).action == "unchanged"
    assert [each.read_bytes() for each in done.path.parent.iterdir()] == [written]
    assert uninstall(client.name, tools).action == "removed"
    assert "my-tools" not in done.path.read_text()
    assert uninstall(client.name, "my-tools").action == "unchanged"


def test_the_link_the_mode_the_mark_and_the_line_endings_stay(tools, cursor_file, tmp_path):
    before = b'\xef\xbb\xbf{\r\n  // mine\r\n  "mcpServers": {\r\n    "a": {"command": "x"},\r\n  },\r\n}\r\n'
    (real := tmp_path / "dotfiles.json").write_bytes(before)
    if WINDOWS:  # which has no modes, and where Wine makes no links
        real = real.rename(cursor_file)
    else:
        real.chmod(0o640)
        cursor_file.symlink_to(real)
    first = install("cursor", tools).backup
    installed = real.read_bytes()
    assert installed.count(b"\n") == installed.count(b"\r\n") > before.count(b"\n")
    second = uninstall("cursor", "my-tools").backup
    assert (first.read_bytes(), second.read_bytes(), real.read_bytes()) == (before, installed, before)
    assert WINDOWS or cursor_file.is_symlink()
    assert WINDOWS or [stat.S_IMODE(each.stat().st_mode) for each in (real, first)] == [0o640, 0o600]


@pytest.mark.parametrize("content", [b'{"mcpServers": {', b"[]", b'{"mcpServers": []}', b"\xff\xfe{\x00}\x00", b"{,}"])
def test_a_file_that_cannot_be_understood_is_never_overwritten(tools, cursor_file, content):
    cursor_file.write_bytes(content)
    for attempt in (install, uninstall):
        with pytest.raises(ConfigError, match="left as it is"):
            attempt("cursor", tools, force=True)
    assert [each.read_bytes() for each in cursor_file.parent.iterdir()] == [content]


def test_anothers_entry_is_replaced_or_removed_only_on_request(tools, cursor_file):
    cursor_file.write_text(before := '{"mcpServers": {"my-tools": {"command": "theirs"}}}')
    for attempt in (install, uninstall):
        with pytest.raises(ConfigError, match="--force"):
            attempt("cursor", tools)
    assert cursor_file.read_text() == before
    done = install("cursor", tools, force=True)
    assert (done.action, entry_of(done)["command"]) == ("replaced", sys.executable)


def test_a_dry_run_writes_nothing_and_shows_no_secret(tools, cursor_file):
    other = {"env": {"API_KEY": 'dry"marker'}, "args": ["--token", "dry-marker-2"]}
    cursor_file.write_text(before := json.dumps({"mcpServers": {"other": other}}))
    diff = install("cursor", tools, dry_run=True, env=["MY_TOKEN=dry-marker-3"]).diff
    assert "my-tools" in diff and "marker" not in diff
    assert [each.read_text() for each in cursor_file.parent.iterdir()] == [before]


@pytest.mark.parametrize(
    ("client", "expected"),
    [
        ("claude-code", {"env": {"LEVEL": "${LEVEL:-}", "MORE": "${MORE}", "ONE_TOKEN": "${ONE_TOKEN}"}}),
        ("cursor", {"env": {"LEVEL": "${env:LEVEL}", "MORE": "${env:MORE}", "ONE_TOKEN": "${env:ONE_TOKEN}"}}),
        ("vscode", {"env": {"LEVEL": "${env:LEVEL}", "MORE": "${env:MORE}", "ONE_TOKEN": "${env:ONE_TOKEN}"}}),
        ("codex", {"env_vars": ["LEVEL", "MORE", "ONE_TOKEN"]}),
    ],
)
def test_variables_go_by_the_clients_own_references(client, expected, monkeypatch):
    monkeypatch.setenv("ONE_TOKEN", "install-marker")
    Path("one.env").write_text("FROM_FILE=1")
    arguments = ["${PATH}", "${LEVEL:-1}", "${FROM_FILE}", "$${LITERAL}"]
    config = config_with(command=sys.executable, args=arguments, env={"T": "${env:ONE_TOKEN}"}, envFile="one.env")
    done = install(client, config, env=["MORE"])
    assert {key: value for key, value in entry_of(done).items() if key.startswith("env")} == expected
    assert done.variables == ("ONE_TOKEN", "MORE")


def test_a_client_without_references_gets_paths_and_gets_secrets_only_on_request(monkeypatch):
    monkeypatch.setenv("NOTES", notes := str(Path("/srv/notes").absolute()))
    monkeypatch.setenv("INNOCENT", "zq81x")
    config = config_with(command=sys.executable, args=["${NOTES}", "${INNOCENT}"])
    with pytest.raises(ConfigError, match=r"hold INNOCENT in clear.*envFile.*--write-secrets"):
        install("claude-desktop", config)
    done = install("claude-desktop", config, write_secrets=True)
    assert entry_of(done)["env"] == {"INNOCENT": "zq81x", "NOTES": notes}
    assert "zq81x" not in done.diff


def test_a_secret_in_the_target_itself_is_not_written():
    with pytest.raises(ConfigError, match="api_key in clear") as raised:
        install("cursor", "http://127.0.0.1:1/mcp?api_key=url-marker")
    assert "url-marker" not in str(raised.value)
    assert list(Path.home().iterdir()) == []


def test_a_command_and_a_module_no_longer_depend_on_the_folder(monkeypatch):
    Path("server.py").touch()
    Path("run").mkdir()
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))
    done = install("cursor", parse_target("python server.py run", commands=True))
    python = str(Path(sys.executable).with_name("python.exe" if WINDOWS else "python"))
    assert (done.name, shlex.split(entry_of(done)["args"][-1])) == (
        "server",
        [python, str(Path.cwd() / "server.py"), "run"],
    )
    assert entry_of(install("cursor", "server:tools", name="b"))["env"] == {"PYTHONPATH": str(Path.cwd())}


def test_mistakes_are_named(tools, cursor_file):
    cursor_file.write_text("{}")
    for arguments, options, complaint in [
        (("claude", tools), {}, "The clients are: claude-desktop"),
        (("cursor", "gone.py"), {}, "There is no file"),
        (("cursor", cursor_file), {}, "twice"),
        (("cursor", tools), {"name": " "}, "name must be"),
        (("cursor", tools), {"env": ["not a name"]}, "NAME or NAME=value"),
        (("cursor", tools), {"env": ["UNSET_HERE"], "check": True}, "UNSET_HERE, which is not set"),
    ]:
        with pytest.raises(ConfigError, match=complaint):
            install(*arguments, **options)
    assert cursor_file.read_text() == "{}"


def test_a_target_that_works_only_in_this_shell_is_not_installed(monkeypatch):
    monkeypatch.setenv("SHELL_ONLY", "1")
    Path("needy.py").write_text("import os\nos.environ['SHELL_ONLY']\n" + TOOLS)
    with pytest.raises(ConfigError, match=r"(?s)Nothing was written.*KeyError: 'SHELL_ONLY'.*--env NAME"):
        install("cursor", "needy.py", check=True)
    assert list(Path.home().iterdir()) == []


@pytest.mark.slow
def test_a_config_with_a_broken_server_is_not_installed(rogue):
    with pytest.raises(ConfigError, match="one: It exited with code 37"):
        install("cursor", config_with(**rogue.entry("--die-on-start")), check=True)
    assert list(Path.home().iterdir()) == []


@pytest.mark.posix
@pytest.mark.slow
def test_the_entry_starts_from_the_root_with_a_bare_path(tmp_path, monkeypatch):
    """Like npx, the server is a script off the bare PATH whose interpreter is off it too."""
    folders = [tmp_path / name for name in ("scripts", "unrelated", "runtimes")]
    for folder in folders:
        folder.mkdir()
    (folders[2] / "own-python").symlink_to(sys.executable)
    (folders[0] / "own-server").write_text("#!/usr/bin/env own-python\n" + Path(ROGUE).read_text())
    (folders[0] / "own-server").chmod(0o755)
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, [*folders, DESKTOP_PATH])))
    done = install("claude-desktop", config_with(command="own-server", include=["add"]), check=True)
    entry = entry_of(done)
    assert (done.tools, entry["env"]) == (1, {"PATH": f"{folders[0]}:{folders[2]}:{DESKTOP_PATH}"})
    with Wire([entry["command"], *entry["args"]], cwd="/", env={"PATH": DESKTOP_PATH, **entry["env"]}) as wire:
        assert text(wire.call("one__add", a=1, b=2)) == "3"


@pytest.mark.slow
def test_an_entry_with_watch_follows_its_config(mirror, tools):
    with pytest.raises(ConfigError, match="for a config file"):
        install("cursor", tools, serve_flags=["--watch"])
    assert cli("install", "cursor", config_with(**mirror()), "--watch").returncode == 0
    entry = json.loads(client_named("cursor").config_path().read_text())["mcpServers"]["all"]
    with Wire([entry["command"], *entry["args"]]) as wire:
        assert eventually(lambda: "one__seen" in wire.tools())
        add_server("all.json", "two", mirror(), check=False)
        assert eventually(lambda: "two__seen" in wire.tools())


def test_servers_that_the_client_has_already_are_warned_of(cursor_file):
    theirs = {"same": {"command": "/opt/npx", "args": ["a"]}, "other": {"command": "npx", "args": ["b"]}}
    cursor_file.write_text(json.dumps({"mcpServers": {**theirs, "web": {"url": "http://127.0.0.1:1/mcp/"}}}))
    for _ in range(2):
        (warning,) = install("cursor", config_with(command="npx", args=["a"])).warnings
        assert "also starts same itself" in warning and "mcpbridge import cursor" in warning
    assert "also starts web itself" in install("cursor", "http://127.0.0.1:1/mcp").warnings[0]
    assert install("cursor", config_with(command="npx", args=["c"])).warnings == ()


@pytest.mark.slow
def test_installs_at_the_same_moment_all_arrive(tools, cursor_file):
    cursor_file.write_text(json.dumps({"mcpServers": {}, "padding": list(range(20_000))}))
    code = "import sys, mcpbridge.desktop.install as m; print(flush=True); sys.stdin.read()\n"
    code += "m.install('cursor', sys.argv[1], name=sys.argv[2], check=False)"
    with ExitStack() as stack:
        commands = [[sys.executable, "-c", code, tools, name] for name in "abcd"]
        installs = [stack.enter_context(subprocess.Popen(each, stdin=-1, stdout=-1)) for each in commands]
        for each in installs:
            each.stdout.readline()
        for each in installs:
            each.stdin.close()
        assert [each.wait() for each in installs] == [0] * 4
    assert sorted(json.loads(cursor_file.read_text())["mcpServers"]) == list("abcd")


@pytest.mark.posix
@pytest.mark.parametrize("room", [1000, 5050], ids=["for neither", "for the backup alone"])
def test_a_write_that_is_cut_short_leaves_only_the_old_file(tools, cursor_file, room):
    import resource

    cursor_file.write_text(before := json.dumps({"padding": "x" * 5000}))
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (room, room))
    done = cli("install", "cursor", tools, "--no-check", preexec_fn=limit, env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert done.returncode == 1 and "It was left as it is." in done.stderr
    assert [each.read_text() for each in cursor_file.parent.iterdir()] == [before]
