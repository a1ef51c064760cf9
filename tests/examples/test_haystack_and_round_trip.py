import re
import runpy
import sys

import pytest

from tests.support.processes import ROOT, run

pytestmark = pytest.mark.slow


def test_the_round_trip_runs_over_both_transports(tmp_path):
    done = run(sys.executable, ROOT / "examples" / "round_trip.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("the same quote again") == 2


def test_a_restored_agent_calls_a_haystack_pipeline_and_the_docs_in_other_processes(capsys):
    runpy.run_path(str(ROOT / "examples" / "haystack_agent.py"), run_name="__main__")
    saved, _, handbook, quote, answer = capsys.readouterr().out.splitlines()
    assert "2 endpoints" in saved
    assert handbook.index("28 days") < handbook.index("25 days")
    assert "embedding" not in handbook
    assert re.search(r"\.md:\d+", quote)
    assert answer.startswith("assistant:")
