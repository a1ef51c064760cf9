"""mypy's Windows run finds the names that Windows lacks, unless a branch on the platform hides them."""

import re

from tests.support.processes import ROOT

ONE_SYSTEM_ONLY = re.compile(
    r"\b(if|and|or|not|assert) (sys\.platform|os\.name|os\.sep|platform\.system)"
    r"|\b(import|from) (uvloop|fcntl|termios|pwd|grp|resource|pty|msvcrt|winreg|_winapi|win32\w+)\b"
    r"|\b(start_new_session|preexec_fn|add_signal_handler|killpg|register_at_fork|SIGKILL|creationflags)\b"
    r"|\bshutil\.which\(|from shutil import which"  # it finds the wrong file on Windows: use find_program
)


def test_only_one_folder_differs_between_posix_and_windows():
    package = ROOT / "mcpbridge"
    found = [path for path in package.rglob("*.py") if ONE_SYSTEM_ONLY.search(path.read_text("utf-8"))]
    assert sorted(path.relative_to(package).as_posix() for path in found) == [
        f"core/runtime/{name}.py" for name in ("batch_files", "posix", "system", "windows", "windows_api")
    ]
