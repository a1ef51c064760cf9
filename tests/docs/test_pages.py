"""The README and the manual say what is so. `make docs` checks their links."""

import json
import re
import sys

import pytest

from tests.docs.pages import (
    DOCS,
    PAGES,
    README,
    activated,
    blocks,
    follow,
    name_of,
    pages_that_need,
    prose,
    readmes_tools,
)
from tests.support.processes import run
from tests.support.wire import Wire, text

FIRST_READ = [README, *(DOCS / "tutorials").iterdir()]
PLAIN = [pytest.param(page, marks=() if page in FIRST_READ else pytest.mark.slow) for page in pages_that_need(None)]


@pytest.mark.parametrize("page", PLAIN, ids=name_of)
def test_a_page_does_what_it_says(page, tmp_path):
    done = follow(page, tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.interop
@pytest.mark.parametrize("page", pages_that_need("peers"), ids=name_of)
def test_a_page_with_other_peoples_servers_does_what_it_says(page, tmp_path, pinned_launchers):
    done = follow(page, tmp_path, pinned_launchers)
    assert done.returncode == 0, done.stderr


def test_no_snippet_escapes_by_its_spelling():
    languages = {each.language for page in PAGES for each in blocks(page.read_text("utf-8"))}
    assert languages <= {"python", "console", "yaml", "json", "ini", "text", "promql"}
    assert [name_of(page) for page in PAGES if re.search("```|~~~", prose(page))] == []
    has_python = {page for page in PAGES if "```python" in page.read_text("utf-8")}
    assert has_python <= {page for what in (None, "peers", "frameworks") for page in pages_that_need(what)}


def test_the_readmes_client_prints_its_result_and_nothing_else(tmp_path):
    (tmp_path / "tools.py").write_text(readmes_tools().text)
    (client,) = [each for each in blocks(README.read_text("utf-8")) if "MCPToolset(" in each.text]
    done = run(sys.executable, "-c", client.text, cwd=tmp_path, env=activated())
    assert (done.stdout, done.stderr) == ("6.0\n", "")


def test_the_readmes_desktop_entry_starts_from_the_root_folder(tmp_path):
    shown = blocks(README.read_text("utf-8"))
    (tools := tmp_path / "tools.py").write_text(readmes_tools().text)
    (entry,) = json.loads(next(each.text for each in shown if each.language == "json"))["mcpServers"].values()
    with Wire([sys.executable, *entry["args"][:-1], tools], cwd="/", env={"PATH": "/usr/bin"}) as wire:
        assert text(wire.call("area", width=2)) == "2.0"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wrong", "complaint"),
    [
        ("```python\nprint(1 + 1)  # 3\n```", "It printed:\n2"),
        ("```python\nprint('a')\n```\n\nIt prints:\n\n```text\nb\n```", "It printed:\na"),
        ("<!-- not run: no reason will do -->\n```python\n1 / 0\n```", "ZeroDivisionError"),
        ("1. Run:\n\n   ```console\n   mcpbridge call tools.py volume\n   ```", "exited with 1"),
        ("```console\n$ mcpbridge call tools.py area width=2\n3.0\n```", "printed:\n2.0"),
        ("```console\n$ echo fine && false\nfine\n```", "exited with 1"),
        ("```yaml\nmiddleware: [{timout: {seconds: 1}}]\n```", "timout"),
    ],
)
def test_a_wrong_page_is_caught(wrong, complaint, tmp_path):
    (page := tmp_path / "page.md").write_text(wrong)
    done = follow(page, tmp_path)
    assert done.returncode == 1 and complaint in done.stderr and "page.md:" in done.stderr
