"""The soak's checks can fail."""

import os
import re
import subprocess
import sys

import pytest

from tests.soak.checks import Book
from tests.support.processes import ROOT


@pytest.mark.slow
@pytest.mark.timeout(330)
def test_a_planted_repeat_crossed_answer_and_leak_are_each_caught(tmp_path):
    plants = ["--plant=repeat", "--plant=crossed", "--plant=leak"]
    command = [sys.executable, "-m", "tests.soak.run", "--short", "--calls=500", *plants]
    run = subprocess.run(command, cwd=ROOT, env={**os.environ, "TMPDIR": str(tmp_path)}, capture_output=True, text=True)
    leaks = [
        f"leak of {what}" for what in ("memory (MiB)", "heap blocks", "descriptors", "threads", "tasks", "children")
    ]
    caught = set(re.findall(r"^VIOLATION (.+): \d+$", run.stdout, re.MULTILINE))
    assert caught >= {"repeated", "crossed", *leaks, "process left"}, run.stdout + run.stderr
    assert run.returncode == 1


def test_what_callers_were_told_is_held_against_the_ledger():
    book = Book()
    book.answered("fine", "fine")
    book.answered("invented", "invented")
    book.failed("denied", "sick__work", "It did not run.", healthy=False)
    book.failed("unsure", "sick__work", "It lost its connection and may have run.", healthy=False)
    book.failed("bystander", "steady__work", "It timed out after 30 s.", healthy=True)
    book.failed("odd", "sick__work", "KeyError", healthy=False)
    book.check_ledger(["fine", "denied", "unsure"])
    assert {kind: [each.split()[0] for each in details] for kind, details in book.violations.items()} == {
        "never ran": ["invented"],
        "ran after all": ["denied"],
        "healthy call failed": ["bystander"],
        "unknown error": ["odd"],
    }
