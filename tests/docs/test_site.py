"""`make docs` on a copy of the source with a few pages of its own: once sound, and once with a fault of each kind."""

import re
import shutil
import sys
import textwrap
from importlib.util import find_spec

import pytest

from mcpbridge.core.exports import EXPORTS
from tests.support.processes import ROOT, run

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(find_spec("mkdocs") is None, reason="needs the extra `docs`, which `make docs` installs"),
]

PAGES = {
    "docs/README.md": """
        # Home

        ## Guides

        ### Basics

        - [First steps](guides/first.md): one line

        ## Reference

        - [Python](reference/python.md): one line
        - [Commands](reference/commands.md): one line
        - [Config](reference/config.md): one line
        - [Changes](../CHANGELOG.md): one line
    """,
    "docs/guides/first.md": """
        # First

        ## `--watch`, and what's next?

        1. Run:

           ```console
           mcpbridge serve
           ```
        2. Stop.

        | Expression |
        |---|
        | `a \\|\\| b` |

        See [this](#--watch-and-whats-next), [a file](../../configs/tools.py) and [a folder](../../configs).
    """,
    "CHANGELOG.md": "# Changes\n\nSee [serve](docs/reference/commands.md#serve).",
    "configs/tools.py": "import os",
    "configs/tokens.env": "TOKEN=kept-out-of-git",
}
# Each is a file, a pattern in it, what replaces that, and what the build then says.
FAULTS = {
    "link": ("docs/guides/first.md", r"\Z", " [x](gone.md)", "links to gone.md, which is not in"),
    "anchor": ("docs/guides/first.md", r"\Z", " [x](../README.md#gone)", "docs/README.md has no such heading"),
    "outside file": ("docs/guides/first.md", r"\Z", " [x](../../gone.py)", "links to ../../gone.py, which is not"),
    "ignored file": ("CHANGELOG.md", r"\Z", " [x](configs/tokens.env)", "links to configs/tokens.env, which is not"),
    "navigation": ("docs/README.md", r"- \[Config.*", "", "reference/config.md"),
    "name": ("mcpbridge/core/errors.py", r'(class ConfigError.*\s+)""".*"""', r"\1pass", "ConfigError has no doc"),
    "member": ("mcpbridge/core/context.py", r'(def caller\(.*\s+)""".*"""', r"\1", "Context.caller has no doc"),
    "returned field": ("mcpbridge/doctor/reports.py", r'(message: str\s+)""".*"""', r"\1", "Finding.message has no"),
    "argument": (
        "mcpbridge/server/limits.py",
        r"    max_depth: int = ",
        r"    novel: int = 1\n\g<0>",
        "Limits does not explain its argument novel",
    ),
    "unpacked option": (
        "mcpbridge/client/options.py",
        r"    safe_names: bool\n",
        r"\g<0>    novel: bool\n",
        "MCPToolset does not explain its argument novel",
    ),
    "framework's argument": (
        "mcpbridge/integrations/adk.py",
        r"def tool_context\(",
        r"\g<0>novel: int",
        "integrations.adk.tool_context does not explain its argument novel",
    ),
    "flag": ("mcpbridge/cli/lock.py", r'("--check",\s+help=)".*?"', r'\1""', "mcpbridge lock --check has no help"),
    "config key": (
        "mcpbridge/config/models.py",
        r"    pin: Names",
        r"    novel: bool = False\n\g<0>",
        "The config key search.novel has no description",
    ),
}


def copy_of_the_source(root):
    for folder in ("mcpbridge", "manual", "docs/reference"):
        shutil.copytree(ROOT / folder, root / folder, ignore=shutil.ignore_patterns("__pycache__"))
    copied = ["mkdocs.yml", ".gitignore", "configs/mcpbridge.schema.json"]
    copied += ["tests/promises/surface.py", "tests/frameworks/public_api.txt"]
    for name, text in (PAGES | {name: (ROOT / name).read_text("utf-8") for name in copied}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(textwrap.dedent(text), "utf-8")
    return root


def build(root):
    return run(sys.executable, "-m", "mkdocs", "build", cwd=root)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = copy_of_the_source(tmp_path_factory.mktemp("sound"))
    done = build(root)
    assert done.returncode == 0, done.stderr
    site = root / "site"
    return {path.relative_to(site).as_posix(): path.read_text("utf-8") for path in site.rglob("*.html")}


def test_each_fault_fails_the_build(tmp_path):
    root = copy_of_the_source(tmp_path)
    for kind, (name, pattern, replacement, _) in FAULTS.items():
        text, count = re.subn(pattern, replacement, (root / name).read_text("utf-8"), count=1)
        assert count == 1, f"The pattern for {kind} no longer fits {name}."
        (root / name).write_text(text, "utf-8")
    done = build(root)
    assert done.returncode == 1 and "strict mode" in done.stdout + done.stderr, done.stderr
    warnings = "".join(re.findall(r"(?m)^WARNING.*(?:\n .*)*", done.stderr))  # any one of which fails a strict build
    assert [kind for kind, (*_, said) in FAULTS.items() if said not in warnings] == [], done.stderr


def test_a_page_reads_as_it_does_on_github(site):
    page = site["guides/first.html"]
    assert 'id="--watch-and-whats-next"' in page
    assert "<code>a || b</code>" in page
    assert re.search(r'(?s)<ol>\s*<li>\s*<p>Run:</p>\s*<div class="highlight">.*?</li>\s*<li>\s*<p>Stop', page)


def test_the_navigation_is_the_home_pages_list(site):
    titles = re.findall(r'class="md-ellipsis">\s*(\S.*?)\s*<', site["repository/configs.html"])
    wanted = ["Home", "Guides", "Basics", "First steps", "Reference", "Python", "Commands", "Config", "Changes"]
    assert [title for title in titles if title in wanted] == wanted


def test_linked_files_are_published_unless_git_ignores_them(site):
    assert 'href="../repository/configs/tools.py.html"' in site["guides/first.html"]
    assert '<span class="kn">import</span>' in site["repository/configs/tools.py.html"]
    assert 'href="configs/tools.py.html"' in site["repository/configs.html"]
    assert 'href="../reference/commands.html#serve"' in site["repository/CHANGELOG.html"]
    assert [name for name, page in site.items() if "tokens.env" in name or "kept-out-of-git" in page] == []


def test_the_reference_has_an_anchor_for_each_entry(site):
    names = [*EXPORTS, "integrations.openai.ResponsesTools", "integrations.langchain.to_langchain", "Tool.invoke"]
    wanted = {
        "python": [f"mcpbridge.{name}" for name in names],
        "commands": ["global-flags", "serve", "import"],
        "config": ["mcpservers", "openapi", "local", "pipelines", "middleware", "auth", "search", "tasks"],
    }
    for page, anchors in wanted.items():
        assert [each for each in anchors if site[f"reference/{page}.html"].count(f' id="{each}"') != 1] == []


def test_options_are_spelled_out_and_internal_members_are_not_shown(site):
    text = re.sub(r"<.*?>", "", site["reference/python.html"])
    assert re.search(r"(?s)\bOpenAPIToolset\([^)]*connection_timeout=30,[^)]*read_only=False,", text)
    assert "ensure_listed" not in text


def test_no_page_loads_anything_from_the_web(site):
    loads = re.compile(r'<(?:script|link|img)\b[^>]*(?:src|href)="(?:https?:)?//')
    assert [name for name, page in site.items() if loads.search(page)] == []
