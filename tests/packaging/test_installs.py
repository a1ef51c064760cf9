"""The package as a user gets it: outside the checkout, without the test tools or Haystack."""

import re
import shlex
import subprocess
import sys
import zipfile
from importlib.metadata import distributions

import pytest

from tests.support.processes import ROOT, run

pytestmark = [pytest.mark.installs, pytest.mark.timeout(600)]
MOST_MEGABYTES = 85
PERMISSIVE = re.compile(r"\b(MIT|BSD|0BSD|Apache|ISC|PSF|Python Software Foundation|Zlib|CC0|Unlicense)\b")
COPYLEFT = re.compile(r"GPL|MPL|Mozilla|EPL|Eclipse|SSPL")
TOOLS = "from mcpbridge import tool\n\n@tool\ndef add(a: int, b: int) -> int:\n    return a + b\n"


def built_wheel(folder):
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True, capture_output=True)
    (wheel,) = folder.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert "mcpbridge/py.typed" in names
    assert any(name.endswith("/licenses/LICENSE") for name in names)
    assert all(name.startswith("mcpbridge") for name in names)
    return wheel


@pytest.fixture(scope="module", params=[built_wheel, lambda _: f"git+{ROOT.as_uri()}"], ids=["wheel", "git"])
def programs(request, tmp_path_factory):
    """The `bin` folder of a new virtualenv that holds a plain install."""
    folder = tmp_path_factory.mktemp("install")
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    pip = [folder / "venv" / "bin" / "python", "-m", "pip", "install", "-q", "-c", ROOT / "constraints.txt"]
    subprocess.run([*pip, request.param(folder)], check=True)
    return folder / "venv" / "bin"


@pytest.fixture
def installed(programs):
    """What the install added to the virtualenv."""
    folders = [str(each) for each in programs.parent.glob("lib/*/site-packages")]
    found = {each.name: each for each in distributions(path=folders) if each.name not in ("pip", "setuptools")}
    assert {"mcp", "mcpbridge"} <= found.keys()
    return found


def test_it_is_small(installed):
    """Bytecode is left out: some installers write it, and others leave that to the first import."""
    megabytes = {
        name: sum(file.locate().stat().st_size for file in package.files if file.suffix != ".pyc") / 1e6
        for name, package in installed.items()
    }
    print(f"{sum(megabytes.values()):.1f} MB in {len(megabytes)} packages")
    assert sum(megabytes.values()) < MOST_MEGABYTES, sorted(megabytes.items(), key=lambda item: -item[1])[:5]


def test_every_licence_is_permissive(installed):
    for name, package in installed.items():
        fields = package.metadata
        classifiers = [each for each in fields.get_all("Classifier", []) if each.startswith("License ::")]
        licence = fields.get("License-Expression") or " ".join([fields.get("License", "")[:100], *classifiers])
        assert PERMISSIVE.search(licence) and not COPYLEFT.search(licence), f"{name}: {licence}"


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13"])
@pytest.mark.parametrize(
    "platform", ["x86_64-pc-windows-msvc", "x86_64-apple-darwin", "aarch64-apple-darwin", "x86_64-manylinux_2_28"]
)
def test_it_resolves_from_wheels_alone_at_the_pinned_versions(platform, python):
    # pip's --platform would choose the wheels, but judge markers such as sys_platform by this machine.
    target = ["--python-platform", platform, "--python-version", python, "--only-binary", ":all:"]
    files = ["--no-header", "--no-annotate", "-c", "constraints.txt", "pyproject.toml"]
    resolved = subprocess.run(
        [sys.executable, "-m", "uv", "pip", "compile", *target, *files], cwd=ROOT, capture_output=True, text=True
    )
    assert resolved.returncode == 0, resolved.stderr
    chosen = set(resolved.stdout.split())
    assert any(each.startswith("pywin32==") for each in chosen) == ("windows" in platform)
    assert chosen <= {line.partition(";")[0] for line in (ROOT / "constraints.txt").read_text().splitlines()}


def test_it_serves_a_file_and_calls_it(programs, tmp_path):
    (tmp_path / "tools.py").write_text(TOOLS)

    server = shlex.join([str(programs / "python"), "-m", "mcpbridge", "serve", "tools.py"])
    called = run(programs / "mcpbridge", "call", server, "add", "a=1", "b=2", cwd=tmp_path)
    assert (called.stdout, called.stderr) == ("3\n", "")

    every_name = "import mcpbridge; [getattr(mcpbridge, name) for name in mcpbridge.__all__]; print(mcpbridge.__file__)"
    imported = run(programs / "python", "-c", every_name, cwd=tmp_path)
    assert imported.stdout.startswith(str(programs.parent)), imported.stderr
    found = run(programs / "mcpbridge", "call", f"{server} --search", "search_tools", "query=adds", cwd=tmp_path)
    assert '"add"' in found.stdout, found.stderr
    for command in ("doctor", "list"):
        assert run(programs / "mcpbridge", command, "tools.py", cwd=tmp_path).returncode == 0
