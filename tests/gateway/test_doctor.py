import json
import os
import sys
import time
from pathlib import Path

import pytest

from mcpbridge.doctor.diagnosis import diagnose
from mcpbridge.gateway.locking import lock_config
from tests.support.homes import home  # noqa: F401
from tests.support.locking import Changing, definition
from tests.support.processes import free_port


def write(path, servers, section="mcpServers", **more):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps({section: servers, **more}))
    return path


def findings(diagnosis):
    return {each.name: (each.status, " ".join(f.message for f in each.findings)) for each in diagnosis.servers}


def test_a_healthy_server_gets_its_figures_and_no_tool_is_called(rogue):
    diagnosis = diagnose(write("c.json", {"good": rogue.entry(), "off": {"command": "none", "disabled": True}}))
    (report,) = diagnosis.servers
    assert (report.status, report.transport, report.protocol, report.tools) == ("ok", "stdio", "2025-11-25", 12)
    assert 0 < report.start_seconds < 30 and 200 < report.tokens < 600
    assert diagnosis.ok
    assert (rogue.events("call"), rogue.running()) == ([], [])


def test_each_fault_gets_its_cause_and_its_fix(rogue):
    ports = {status: free_port() for status in (401, 503)}
    for status, port in ports.items():
        rogue.http(port, "--status", status)
    servers = {
        "missing": {"command": "no-such-program"},
        "unset": {**rogue.entry(), "env": {"A": "${UNSET_HERE}"}},
        "exits": rogue.entry("--die-on-start"),
        "noisy": rogue.entry("--banner"),
        "login": {"url": f"http://127.0.0.1:{ports[401]}/mcp"},
        "busy": {"url": f"http://127.0.0.1:{ports[503]}/mcp"},
        "filter": {**rogue.entry(), "exclude": ["crsh"]},
        "unlocked": {**rogue.entry(), "on_demand": True},
    }
    diagnosis = diagnose(write("c.json", servers))
    found = findings(diagnosis)
    assert list(found) == list(servers) and not diagnosis.ok
    for name, status, words in [
        ("missing", "broken", "'no-such-program' was not found on PATH. Install it"),
        ("unset", "broken", "UNSET_HERE is not set"),
        ("exits", "broken", "exited with code 37. Its last lines on stderr:\n  WEATHER_KEY is not set"),
        ("noisy", "warning", "'Server is ready!' to stdout"),
        ("login", "broken", "mcpbridge login"),
        ("busy", "broken", "HTTP 503"),
        ("filter", "warning", "Did you mean 'crash'"),
        ("unlocked", "broken", f"Run `mcpbridge lock {Path.cwd() / 'c.json'}`"),
    ]:
        assert found[name][0] == status and words in found[name][1], found[name]


def test_servers_that_hang_share_one_wait_and_are_ended(rogue):
    hanging = {"command": "sh", "args": ["-c", "cat >/dev/null"], "connection_timeout": 60}
    began = time.monotonic()
    found = findings(diagnose(write("c.json", {f"s{n}": hanging for n in range(20)}), timeout=0.4))
    assert time.monotonic() - began < 20 * 0.4
    assert all(status == "broken" and "did not answer within 0.4 s" in text for status, text in found.values())


@pytest.mark.parametrize(
    ("name", "schema", "words"),
    [
        ("a.b", {}, "'a.b': a name is up to 64"),
        ("union", {"anyOf": [{"required": ["a"]}]}, "anyOf at its root"),
        ("bare", {"properties": {"a": {"type": ["array", "null"]}}}, "an array without items"),
        ("old", {"properties": {"a": {"type": "array", "items": [{}]}}}, "not valid in draft 2020-12"),
        ("letters", {"properties": {"a": {"pattern": r"^\p{L}+$"}}}, "a pattern that Python's re cannot read"),
        ("far", {"properties": {"a": {"$ref": "other.json"}}}, "refers to another document"),
    ],
)
def test_what_a_model_api_would_refuse_is_a_warning(rogue, name, schema, words):
    extra = [definition(name, inputSchema={"type": "object", "properties": {}, **schema})]
    diagnosis = diagnose(write("c.json", {"s": rogue.entry("--extra", json.dumps(extra))}))
    assert diagnosis.ok
    (finding,) = diagnosis.servers[0].findings
    assert words in finding.message


def test_a_literal_secret_is_named_and_never_shown():
    leaky = {"command": "sh", "args": ["-c", "echo bad key $API_KEY >&2; exit 1"], "env": {"API_KEY": "doctor-marker"}}
    shown = json.dumps(diagnose(write("c.json", {"s": leaky})).to_dict())
    assert "A credential is written out: API_KEY" in shown and "bad key ***" in shown
    assert "doctor-marker" not in shown


def test_a_command_that_only_this_shell_finds_is_a_warning(rogue, tmp_path, monkeypatch):
    (tmp_path / "own-python").symlink_to(sys.executable)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    entry = {**rogue.entry(), "command": "own-python"}
    write(Path.home() / ".cursor/mcp.json", {"bare": entry, "mended": {**entry, "env": {"PATH": str(tmp_path)}}})
    write(Path.home() / ".claude.json", {"terminal": entry})
    found = findings(diagnose())
    assert found.pop("bare") == (
        "warning",
        f"'own-python' is on this shell's PATH, but not on a desktop client's. Add {tmp_path} to a PATH in its env.",
    )
    assert found == {"mended": ("ok", ""), "terminal": ("ok", "")}


def test_drift_and_a_damaged_lock_are_reported(rogue, tmp_path):
    server = Changing(tmp_path)
    chain = {"steps": {"a": {"tool": "s__notes"}}}
    path = lock_config(write("c.json", {"s": rogue.entry(*server.flags)}, pipelines={"chain": chain})).path
    assert findings(diagnose("c.json")) == {"s": ("ok", "")}
    server.offer(definition("notes", "New words."))
    found = findings(diagnose("c.json"))
    assert found["s"][0] == "warning" and "differs from the lock file: notes changed" in found["s"][1]
    assert found["chain"][0] == "broken" and "no tool 's__notes'" in found["chain"][1]
    path.write_text("{")
    assert findings(diagnose("c.json"))["c.json"][0] == "broken"


def test_with_no_target_the_installed_clients_files_are_read(rogue):
    assert diagnose().to_dict() == {"ok": True, "files": [], "servers": []}
    folder = Path.home()
    write(folder / ".config/Claude/claude_desktop_config.json", {"desktop": rogue.entry("--extra", "${X:-[]}")})
    write(folder / ".claude.json", {}, projects={str(Path.cwd()): {"mcpServers": {"private": rogue.entry()}}})
    write(folder / ".config/Code/User/mcp.json", {"wrong": {"comand": "x"}, "right": rogue.entry()}, "servers")
    (folder / ".codex").mkdir()
    (folder / ".codex/config.toml").write_text("[mcp_servers\n")
    write(".mcp.json", {"anyones": rogue.entry()})
    found = findings(diagnose())
    assert {name: status for name, (status, _) in found.items()} == {
        "desktop": "warning",
        "private": "ok",
        "wrong": "broken",
        "right": "ok",
        "config.toml": "broken",
        ".mcp.json": "warning",
    }
    assert "fills in no variable" in found["desktop"][1]
    assert len(rogue.events("start")) == 3


def test_python_targets_are_imported_under_the_deadline():
    Path("doctor_good.py").write_text("from mcpbridge import tool\n@tool\ndef one() -> int:\n    return 1\n")
    Path("doctor_bad.py").write_text("import no_such_module")
    Path("doctor_slow.py").write_text("import time\ntime.sleep(1)")
    good, bad = diagnose(write("c.json", {}, local=["doctor_good.py", "doctor_bad.py"])).servers
    assert (good.status, good.transport, good.tools) == ("ok", "python", 1)
    assert bad.status == "broken" and "no_such_module" in bad.findings[0].message
    assert "did not load within 0.05 s" in findings(diagnose("doctor_slow.py", timeout=0.05))["doctor_slow.py"][1]


def test_the_configs_own_sections_are_checked(rogue):
    middleware = [{"timeout": {"per_tool": {"slep": 1}}}]
    found = findings(diagnose(write("c.json", {"a": rogue.entry()}, middleware=middleware, auth={"token": []})))
    status, told = found["c.json"]
    assert (status, found["a"][0]) == ("broken", "ok")
    assert "middleware[0] has 'slep', which matches no tool" in told and "auth.token is not a known key" in told
