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
    command = [sys.executable, "-m", "tests.soak.run", "--short", "--only=faults", "--calls=500", *plants]
    run = subprocess.run(command, cwd=ROOT, env={**os.environ, "TMPDIR": str(tmp_path)}, capture_output=True, text=True)
    leaks = [
        f"leak of {what}" for what in ("memory (MiB)", "heap blocks", "descriptors", "threads", "tasks", "children")
    ]
    caught = set(re.findall(r"^VIOLATION (.+): \d+$", run.stdout, re.MULTILINE))
    assert caught >= {"repeated", "crossed", *leaks, "process left"}, run.stdout + run.stderr
    assert run.returncode == 1


@pytest.mark.slow
@pytest.mark.timeout(200)
def test_a_planted_mix_up_of_two_callers_credentials_is_caught(tmp_path):
    options = ["--short", "--only=team", "--people=10", "--calls=100", "--plant=mix-up"]
    command = [sys.executable, "-m", "tests.soak.run", *options]
    run = subprocess.run(command, cwd=ROOT, env={**os.environ, "TMPDIR": str(tmp_path)}, capture_output=True, text=True)
    assert re.search(r"VIOLATION mix-up: \d+\n  p\d+-\d+ reached \S+ with the credential of p", run.stdout), run.stdout
    assert run.returncode == 1


def test_each_calls_credential_is_held_against_its_caller():
    book = Book()
    for token in ("ada-1", "ada-2", "ada-3", "ada-4", "ada-5"):
        book.began(token, 2)
        book.answered(token, token)
    book.check_credentials(["ada-1 ada.2.x a:1", "ada-2 bob.2.x a:1", "ada-3 ada.1.x a:1", "ada-4 none a:1"])
    assert {kind: [each.split()[0] for each in details] for kind, details in book.violations.items()} == {
        "mix-up": ["ada-2", "ada-4"],
        "old credential": ["ada-3"],
        "no credential": ["ada-5"],
    }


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
