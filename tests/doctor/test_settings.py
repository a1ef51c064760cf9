"""What doctor says of the parts of a config that are no server."""

import json
import os
import sys
from pathlib import Path

import pytest

from mcpbridge import diagnose, install
from tests.support.homes import home  # noqa: F401


def findings(**document):
    Path("c.json").write_text(json.dumps(document))
    found = [each for report in diagnose("c.json").servers for each in report.findings]
    return [(each.level, each.message) for each in found if each.kind != "schema"]  # a mirror's are too bare


@pytest.mark.parametrize(
    ("settings", "level", "words"),
    [
        ({"middleware": [{"audit": {"path": "gone/audit.jsonl"}}]}, "error", "its folder does not exist"),
        ({"middleware": [{"audit": {"path": "."}}]}, "error", "cannot be written"),
        ({"auth": {"tokens": [{"env": "UNSET_TOKEN"}]}}, "error", "UNSET_TOKEN"),
        ({"auth": {"tokens": [{"env": "TOKEN", "allow": {"tools": ["a__sen"]}}]}}, "warning", "mean 'a__seen'"),
        ({"auth": {"tokens": [{"env": "TOKEN", "allow": {"resources": ["b://*"]}}]}}, "warning", "no resource"),
        ({"envFile": ".env"}, "warning", "envFile is ignored at the top level"),
        ({"notes": 1}, "warning", "notes is ignored"),
    ],
)
def test_a_fault_is_found(mirror, monkeypatch, settings, level, words):
    monkeypatch.setenv("TOKEN", "0123456789abcdef" * 2)
    ((found_level, message),) = findings(mcpServers={"a": mirror(pages={"a://page": ""})}, **settings)
    assert found_level == level and words in message


def test_sound_settings_get_no_finding_and_no_audit_file(mirror, monkeypatch):
    monkeypatch.setenv("TOKEN", "0123456789abcdef" * 2)
    auth = {"tokens": [{"env": "TOKEN", "allow": {"tools": ["a__s*"], "resources": ["a://*"]}}]}
    settings = {"auth": auth, "middleware": [{"audit": {"path": "audit.jsonl"}}], "x-notes": 1}
    assert findings(mcpServers={"a": mirror(pages={"a://page": ""})}, **settings) == []
    assert os.listdir() == ["c.json"]  # noqa: PTH208


@pytest.mark.posix
def test_an_installed_config_is_judged_by_its_clients_path(mirror, tmp_path, monkeypatch):
    servers = {}
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        (tmp_path / name / name).symlink_to(sys.executable)
        monkeypatch.setenv("PATH", str(tmp_path / name), prepend=os.pathsep)
        servers[name] = {**mirror(), "command": name}
    one = {"first": servers["first"]}
    assert "not on a desktop client's" in findings(mcpServers=one)[0][1]
    install("cursor", "c.json", check=False)
    assert findings(mcpServers=one) == []
    ((_, message),) = findings(mcpServers=servers)
    assert "Cursor's entry 'c' lacks a folder on its PATH" in message and "mcpbridge import cursor" in message
