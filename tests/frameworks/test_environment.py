import sys

from tests.support.processes import ROOT, run


def test_the_frameworks_and_mcpbridge_accept_each_others_versions():
    done = run(sys.executable, "-m", "uv", "pip", "check", "--python", sys.executable)
    assert done.returncode == 0, done.stderr


def test_the_virtualenv_runs_this_checkout(tmp_path):
    done = run(sys.executable, "-c", "import mcpbridge; print(mcpbridge.__file__)", cwd=tmp_path)
    assert done.stdout.strip() == str(ROOT / "mcpbridge" / "__init__.py"), "Give each checkout its own FRAMEWORKS_VENV."
