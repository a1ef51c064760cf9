"""The package as a user gets it: outside the checkout, without the test tools or Haystack."""

import shlex
import subprocess
import sys
import zipfile

import pytest

from tests.support.processes import ROOT, run

pytestmark = [pytest.mark.installs, pytest.mark.timeout(600)]
TOOLS = "from mcpbridge import tool\n\n@tool\ndef add(a: int, b: int) -> int:\n    return a + b\n"


def built_wheel(folder):
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True, capture_output=True)
    (wheel,) = folder.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert "mcpbridge/py.typed" in names
    assert any(name.endswith("/licenses/LICENSE") for name in names)
    assert all(name.startswith("mcpbridge") for name in names)
    return wheel


@pytest.mark.parametrize("source", [built_wheel, lambda _: f"git+{ROOT.as_uri()}"], ids=["wheel", "git"])
def test_it_serves_a_file_and_calls_it(source, tmp_path):
    programs = tmp_path / "venv" / "bin"
    subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
    pip = [programs / "python", "-m", "pip", "install", "-q", "-c", ROOT / "constraints.txt"]
    subprocess.run([*pip, source(tmp_path)], check=True)
    (tmp_path / "tools.py").write_text(TOOLS)

    server = shlex.join([str(programs / "python"), "-m", "mcpbridge", "serve", "tools.py"])
    called = run(programs / "mcpbridge", "call", server, "add", "a=1", "b=2", cwd=tmp_path)
    assert (called.stdout, called.stderr) == ("3\n", "")

    every_name = "import mcpbridge; [getattr(mcpbridge, name) for name in mcpbridge.__all__]; print(mcpbridge.__file__)"
    imported = run(programs / "python", "-c", every_name, cwd=tmp_path)
    assert imported.stdout.startswith(str(programs.parent)), imported.stderr
    for command in ("doctor", "list"):
        assert run(programs / "mcpbridge", command, "tools.py", cwd=tmp_path).returncode == 0
