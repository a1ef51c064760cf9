import json
import runpy

from tests.support.processes import ROOT


def run(name):
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


def test_the_agent_loop_uses_a_remote_and_a_local_tool(capsys, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    run("agent_loop.py")
    assert capsys.readouterr().out.splitlines() == ["stock -> 120", "multiply -> 30.0", "The bolts are worth 30.0."]


def test_the_dynamic_toolset_is_restored_and_finds_its_tables(capsys):
    run("dynamic_toolset.py")
    assert capsys.readouterr().out == "['find_cities', 'find_rivers']\n" + '[{"city":"Lyon","country":"France"}]\n'


def test_the_approval_example_allows_edits_and_refuses(capsys):
    run("approval.py")
    out, err = capsys.readouterr()
    assert out.startswith("Refunded 20 for A-17.\nRefunded 100 for A-17.\nThe call to 'refund' was refused: ")
    assert sorted(json.loads(line)["outcome"] for line in err.splitlines()) == ["ok", "ok", "refused"]
