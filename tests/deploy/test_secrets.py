import json
import sys

import pytest

from tests.support.processes import ROOT, run


@pytest.mark.slow
def test_no_credential_shows_anywhere_even_if_a_server_repeats_it(tmp_path):
    ran = run(sys.executable, "-m", "tests.deploy.telltale", cwd=ROOT, env={"MCPBRIDGE_DATA_DIR": str(tmp_path)})
    assert ran.returncode == 0, ran.stderr
    report = json.loads(ran.stdout)
    seen = {**report["seen"], "stderr": [ran.stderr]}
    assert all(seen.values())
    assert '"upstreams"' in seen["health"][0]
    for place in ("errors", "answers", "traces"):
        assert any("not for Bearer ***" in line for line in seen[place]), place
    assert any("/mcp?api_key=***" in line for line in seen["logs"])
    leaks = {place for place in seen for line in seen[place] for secret in report["secrets"] if secret in line}
    assert leaks == set()
