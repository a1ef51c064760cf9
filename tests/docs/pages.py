"""The manual's pages, and the fenced blocks in them. CONTRIBUTING.md says how to write a block."""

import os
import re
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

from tests.support.processes import ROOT, run

DOCS = ROOT / "docs"
README = ROOT / "README.md"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])

_BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)
_FILE_NAME = re.compile(r"# ([\w./-]+\.(?:py|yaml|toml|env))\n")


@dataclass
class Block:
    language: str
    text: str
    line: int
    lead: str
    """The line of prose, or the HTML comment, before it."""

    @property
    def file_name(self):
        found = _FILE_NAME.match(self.text) or re.fullmatch(r"<!-- saved as: (.+) -->", self.lead)
        return found and found[1]

    @property
    def is_run(self):
        return not self.lead.startswith("<!-- not run: ")


def blocks(text):
    for found in _BLOCK.finditer(text):
        before = text[: found.start()]
        lead = before.rstrip().rpartition("\n")[2].strip()
        yield Block(found[2], textwrap.dedent(found[3]), before.count("\n") + 2, lead)


def readmes_tools():
    return next(each for each in blocks(README.read_text("utf-8")) if each.file_name == "tools.py")


def prose(page):
    return _BLOCK.sub("", page.read_text("utf-8"))


def function_on(page, name):
    """One that the page only defines, since calling it takes a model."""
    (block,) = [each for each in blocks((DOCS / page).read_text("utf-8")) if f"def {name}(" in each.text]
    exec(block.text, defined := {})
    return defined[name]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def pages_that_need(what):
    """Those with something to run whose `<!-- needs: ... -->` says `what`. None is for pages without one."""
    chosen = []
    for page in PAGES:
        text = page.read_text("utf-8")
        needs = re.search(r"^<!-- needs: (\w+) -->$", text, re.MULTILINE)
        has_steps = any(each.is_run and each.language in ("python", "console", "yaml", "json") for each in blocks(text))
        if has_steps and (needs and needs[1]) == what:
            chosen.append(page)
    return chosen


def activated(*first_on_path):
    return {"PATH": os.pathsep.join(map(str, [*first_on_path, Path(sys.executable).parent, os.environ["PATH"]]))}


def follow(page, folder, *first_on_path):
    """Does what the page says, in `folder` and with this virtualenv active, and gives the finished process."""
    environment = activated(*first_on_path)
    return run(sys.executable, "-m", "tests.docs.reader", page, folder, cwd=ROOT, input="", env=environment)
