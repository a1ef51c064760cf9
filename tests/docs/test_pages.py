"""The README and the docs say what is so: their snippets run and their links lead somewhere."""

import json
import os
import re
import shlex
import sys
from pathlib import Path

import pytest

from tests.support.processes import ROOT, run
from tests.support.wire import Wire, text

README = ROOT / "README.md"
PAGES = [README, ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNABLE = [
    "authoring",
    "client",
    "components",
    "extending",
    "haystack",
    "integrations",
    "invoker",
    "openapi",
    "protocol",
    "search",
    "tools",
]
ACTIVATED = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


@pytest.fixture
def tools_file(tmp_path):
    (path := tmp_path / "tools.py").write_text(blocks(README, "python")[0])
    return path


def test_the_readmes_client_calls_the_readmes_server(tools_file):
    _, client = blocks(README, "python")
    done = run(sys.executable, "-c", client, cwd=tools_file.parent, env=ACTIVATED)
    assert (done.stdout, done.stderr) == ("6.0\n", "")


def test_the_readmes_call_command_works(tools_file):
    command = re.search(r"^mcpbridge call .*", README.read_text(), re.MULTILINE)[0]
    assert run(*shlex.split(command), cwd=tools_file.parent, env=ACTIVATED).stdout == "6.0\n"


def test_the_readmes_desktop_entry_starts_from_the_root_folder(tools_file):
    (entry,) = json.loads(blocks(README, "json")[0])["mcpServers"].values()
    with Wire([sys.executable, *entry["args"][:-1], tools_file], cwd="/", env={"PATH": "/usr/bin"}) as wire:
        assert text(wire.call("area", width=2)) == "2.0"


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNNABLE)
def test_a_pages_snippets_run_in_turn(name, tmp_path):
    snippets = blocks(ROOT / "docs" / f"{name}.md", "python")
    assert snippets
    (script := tmp_path / "snippets.py").write_text("\n".join(snippets))
    done = run(sys.executable, script, cwd=ROOT, env=ACTIVATED)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], link


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if page.name + ")" not in README.read_text()] == []
