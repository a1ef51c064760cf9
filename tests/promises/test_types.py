"""What a user's type checker sees."""

import json
import re
import sys

import pytest

from tests.support.processes import ROOT, run

PROGRAM = """
from mcpbridge import MCPTool, MCPToolset, StdioServerInfo, Toolset, load_toolset, prompt, resource, tool

@tool
def add(a: int, b: int) -> int:
    return a + b

@tool(name="minus")
async def subtract(a: int, b: int) -> int:
    return a - b

@resource("notes://{name}", mime_type="text/plain")
def note(name: str) -> str:
    return name

@prompt(title="Review")
def review(code: str) -> str:
    return code

total: int = add(1, 2)
text: str = note("a") + review(code="b") + add.name + note.uri
Toolset([add, subtract, note, review])
MCPToolset(StdioServerInfo("x"), exclude=["a"], invocation_timeout=None)
add("one", 2)  # wrong
later = subtract(1)  # wrong
note(3)  # wrong
number: int = review("a")  # wrong
MCPToolset(StdioServerInfo("x"), exlude=[])  # wrong
MCPTool("t", StdioServerInfo("x"), on_demand="yes")  # wrong
load_toolset("c.yaml", timeout=3)  # wrong
resource("a://b", mime="text/plain")  # wrong
"""
WRONG = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}


@pytest.fixture
def program(tmp_path):
    (path := tmp_path / "program.py").write_text(PROGRAM)
    return path


@pytest.mark.slow
def test_mypy_sees_signatures_and_options_and_no_framework(program):
    done = run(sys.executable, "-m", "mypy", "--verbose", "--follow-imports=silent", program, cwd=ROOT)
    said, read = done.stdout, set(re.findall(r"Metadata [a-z ]+ for (\w+)", done.stderr))
    assert "mcpbridge" in read and not read & {"haystack", "openai"}  # they would treble a user's first run
    assert {
        int(line.partition("program.py:")[2].partition(":")[0]) for line in said.splitlines() if ": error" in line
    } == WRONG


@pytest.mark.interop
def test_pyright_sees_them_too(program):
    pyright = ROOT / ".peers" / "node" / "node_modules" / ".bin" / "pyright"
    said = json.loads(run(pyright, "--outputjson", "--pythonpath", sys.executable, program, cwd=ROOT).stdout)
    errors = [each for each in said["generalDiagnostics"] if each["severity"] == "error"]
    assert {each["range"]["start"]["line"] + 1 for each in errors} == WRONG
