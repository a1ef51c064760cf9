"""Finding programs, Job Objects and files in use."""

import asyncio
import os
import shlex
import signal
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

from mcpbridge import ConfigError, StdioServerInfo
from mcpbridge.client.transports.process import find_command
from mcpbridge.config.targets import parse_target
from mcpbridge.core.runtime import system
from mcpbridge.core.runtime.files import replace_file
from tests.support.processes import alive, eventually

pytestmark = pytest.mark.windows


@pytest.fixture
def nodejs(tmp_path):
    folder = tmp_path / "node js"
    folder.mkdir()
    for name in ("npx", "npx.cmd", "npx.ps1", "node.exe", "node.cmd", "python3.12.exe", "server.js"):
        (folder / name).touch()
    return folder


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("npx", "npx.cmd"),
        ("NPX.CMD", "npx.cmd"),
        ("npx.cmd. ", "npx.cmd"),
        ("node", "node.exe"),
        ("node.cmd", "node.cmd"),
        ("python3.12", "python3.12.exe"),
    ],
)
def test_a_command_is_found_by_name_and_by_path(nodejs, command, file):
    found = [
        find_command(command, {"path": f'C:\\nowhere;;"{nodejs}"'}),
        find_command(command, {"PATH": ""}, nodejs),
        find_command(f"{nodejs}\\{command}", {}),
        find_command(f"{nodejs.as_posix()}/{command}", {}),
        find_command(f".\\node js\\{command}", {}, nodejs.parent),
    ]
    assert {each.lower() for each in found} == {str(nodejs / file).lower()}


def test_a_file_in_the_working_folder_does_not_stand_in_for_one_on_path(nodejs, tmp_path):
    (tmp_path / "npx.exe").touch()
    assert find_command("npx", {"PATH": str(nodejs)}, tmp_path) == str(nodejs / "npx.cmd")


def test_a_script_needs_its_interpreter(nodejs):
    with pytest.raises(ConfigError, match="name its interpreter as the command"):
        find_command(str(nodejs / "server.js"), {})
    with pytest.raises(ConfigError, match="not found on PATH"):
        find_command("server", {"PATH": str(nodejs)})


def test_a_target_that_starts_with_a_program_is_a_command(nodejs):
    assert parse_target(f'"{nodejs}\\npx" server.py', commands=True).kind == "command"


def test_backslashes_in_a_command_line_are_kept():
    words = ["C:\\Program Files\\a.exe", "\\\\host\\share\\", "it's #1"]
    assert system.split_command(shlex.join(words)) == words
    assert system.split_command('C:\\bin\\a "C:\\b c\\"') == ["C:\\bin\\a", "C:\\b c\\"]


def test_a_variable_replaces_one_in_another_letter_case():
    assert system.merge_environments({"PATH": "a", "Key": "k"}, {"Path": "b"}) == {"Path": "b", "Key": "k"}


def test_a_reference_finds_its_variable_in_any_letter_case():
    assert StdioServerInfo("${SystemRoot}\\py").resolve()["command"] == os.environ["SYSTEMROOT"] + "\\py"


def test_an_orphan_started_at_once_is_in_the_job_however_late_the_job_takes_its_parent(monkeypatch):
    from mcpbridge.core.runtime.windows_api import Job

    add = Job.add
    monkeypatch.setattr(Job, "add", lambda job, pid: (time.sleep(3), add(job, pid)))
    source = (
        "import subprocess, sys; print(subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(120)']).pid)"
    )
    group = system.ProcessGroup(sys.executable, ["-S", "-c", source], os.environ, None)
    with group.leader as parent:
        orphan = int(parent.stdout.readline())
        parent.wait(60)
        assert alive(orphan) and group.is_alive()
        group.close()
        assert eventually(lambda: not alive(orphan))


def test_a_background_loop_leaves_ctrl_c_to_the_programs_own():
    def wake_up_socket():
        number = signal.set_wakeup_fd(-1)
        signal.set_wakeup_fd(number)
        return number

    with closing(asyncio.new_event_loop()):
        before = wake_up_socket()
        with closing(system.new_event_loop()):
            assert wake_up_socket() == before != -1


def test_a_file_that_is_open_for_a_moment_is_still_replaced(tmp_path):
    path = tmp_path / "config.json"
    path.write_bytes(b"old")
    threading.Timer(0.3, path.open("rb").close).start()
    replace_file(path, b"new")
    assert path.read_bytes() == b"new"


def test_a_file_that_stays_open_is_left_whole(tmp_path):
    path = tmp_path / "config.json"
    path.write_bytes(b"old")
    with path.open("rb"), pytest.raises(PermissionError):
        replace_file(path, b"new")
    assert {each.name: each.read_bytes() for each in Path(tmp_path).iterdir()} == {"config.json": b"old"}
