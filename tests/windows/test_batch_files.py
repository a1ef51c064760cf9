"""Arguments through cmd.exe, to real programs."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from mcpbridge.core.runtime import system

pytestmark = pytest.mark.windows

AWKWARD = [
    *("a&b", "a^b", "^", "a|b", "<in>", "2>out", "(a)", ")", "!PATH!", "a=b,c;d", "/?", "*", "世界 é"),
    *("", " ", "a  b", "a\tb"),
    *('"', 'a"b', '"&echo injected&"', '{"a": "b & c"}', '\\"', 'a\\\\"b c'),
    *("C:\\a\\", "C:\\a b\\", "\\\\host\\a b\\\\", "last"),
]
SHOW = "import json, sys; print(json.dumps(sys.argv[1:]))"


def received(program, arguments):
    group = system.ProcessGroup(str(program), arguments, os.environ, None)
    try:
        printed, errors = group.leader.communicate(timeout=120)
    finally:
        group.close()
    assert errors == b""
    return json.loads(printed.splitlines()[-1])


@pytest.fixture
def batch(tmp_path):
    def write(first_lines="", call="", name="run.cmd"):
        script = tmp_path / name
        script.parent.mkdir(exist_ok=True)
        script.write_text(f'@echo off\n{first_lines}\n{call}"{sys.executable}" -c "{SHOW}" %*\n')
        return script

    return write


@pytest.mark.parametrize("name", ["run.cmd", "RUN.BAT", "R&D (old)/run me.cmd"])
def test_text_stays_text(batch, name):
    assert received(batch(name=name), AWKWARD) == AWKWARD


def test_text_stays_text_through_npms_own_npx_cmd(tmp_path):
    shutil.copy(system.find_program("npx"), tmp_path)
    scripts = tmp_path / "node_modules/npm/bin"
    scripts.mkdir(parents=True)
    (scripts / "npm-prefix.js").write_text("console.log(__dirname)")
    (scripts / "npx-cli.js").write_text("console.log(JSON.stringify(process.argv.slice(2)))")
    assert received(tmp_path / "npx.cmd", AWKWARD) == AWKWARD


def test_percent_signs_arrive_on_windows_and_are_refused_under_wine(batch):
    import ctypes

    arguments = ["plain", "p%40ss", "100%", "%PATH%", "%1", "%*", "%%", "%~dp0"]
    if hasattr(ctypes.WinDLL("ntdll"), "wine_get_version"):
        with pytest.raises(ValueError, match=r"argument 2 has a %, which this system's cmd\.exe would expand"):
            received(batch(), arguments)
    else:
        assert received(batch(), arguments) == arguments


@pytest.mark.parametrize(
    ("script", "argument", "reason"),
    [
        ({}, "hunter2\n", "argument 2 has a line break"),
        ({}, "hunter2\r", "argument 2 has a line break"),
        ({}, "hunter2\x1a", "argument 2 has a control character"),
        ({}, "hunter2" * 1200, "past the 8191 characters"),
        ({"first_lines": "SetLocal EnableDelayedExpansion"}, "hunter2!", "argument 2 has a !"),
        ({"call": "CALL "}, "hunter^2", r"argument 2 has a % or a \^"),
    ],
    ids=["line feed", "return", "ctrl-z", "long", "delayed expansion", "call"],
)
def test_what_would_be_changed_is_refused_by_position(batch, script, argument, reason):
    with pytest.raises(ValueError, match=reason) as refusal:
        received(batch(**script), ["first", argument])
    assert "hunter" not in str(refusal.value)


def test_a_file_is_refused_only_what_it_would_change(batch):
    script = batch("rem call it with %*\nsetlocal EnableDelayedExpansion\nsetlocal DisableDelayedExpansion")
    assert received(script, ["a^b!"]) == ["a^b!"]
    assert received(batch(call="call "), ["a b", "c=d"]) == ["a b", "c=d"]


def test_a_plain_word_is_not_quoted(batch):
    assert received(batch('if %1==--help echo ["help"]& exit /b'), ["--help"]) == ["help"]


def test_an_exe_takes_anything():
    arguments = [*AWKWARD, "a\nb", "%PATH%"]
    assert received(Path(sys.executable), ["-c", SHOW, *arguments]) == arguments
