import sys

import pytest

from tests.support.processes import ROOT, run


@pytest.mark.slow
def test_two_users_reach_one_server_as_themselves_and_one_approves_later():
    done = run(sys.executable, ROOT / "examples" / "web_app.py")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == [
        "ada lists: ['read_notes', 'delete_notes']",
        "ada reads: {'results': ['buy tea']}",
        "bob lists: ['read_notes']",
        "bob reads: {'results': ['call the bank']}",
        "ada deletes: {'pending': {'call-1': 'delete_notes {}'}}",
        "ada reads: {'results': ['buy tea']}",
        "bob approves hers: {'detail': 'Nothing of yours waits under that id.'}",
        "ada approves: {'results': ['Deleted the notes of ada.']}",
        "ada approves again: {'detail': 'Nothing of yours waits under that id.'}",
        "ada reads: {'results': ['No notes.']}",
        "bob reads: {'results': ['call the bank']}",
    ]
