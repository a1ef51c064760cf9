"""mypy's Windows run finds the names that Windows lacks, unless a branch on the platform hides them."""

import re

from tests.support.processes import ROOT

POSIX_ONLY = re.compile(
    r"\b(if|and|or|not) (sys\.platform|os\.name|os\.sep|platform\.system)"
    r"|\b(import|from) (uvloop|fcntl|termios|pwd|grp|resource|pty)\b"
    r"|\b(start_new_session|preexec_fn|add_signal_handler|killpg|register_at_fork|SIGKILL)\b"
)


def test_only_one_module_differs_between_posix_and_windows():
    package = ROOT / "mcpbridge"
    found = [path for path in package.rglob("*.py") if POSIX_ONLY.search(path.read_text())]
    assert [path.relative_to(package).as_posix() for path in found] == ["core/runtime/system.py"]
