"""A small project to pack, and unpacking a bundle as its host would."""

import json
import zipfile

NOTES = {
    "notes.py": '''\
# /// script
# dependencies = ["iniconfig", "mcpbridge"]
# ///
"""Keeps notes."""

import os

import iniconfig
from mcpbridge import tool
from wording import greeting


@tool
def greet() -> str:
    assert iniconfig.IniConfig
    return f"{greeting()} {len(os.environ['NOTES_TOKEN'])}"
''',
    "wording.py": """\
import os

from shelf.titles import FIRST


def greeting():
    return f"{os.getenv('GREETING', 'Hello')}, {FIRST}!"
""",
    "shelf/__init__.py": "",
    "shelf/titles.py": "FIRST = 'Tea'\n",
}


def unpacked(bundle, folder, answers):
    """The manifest's command and variables, with the user's answers filled in."""
    with zipfile.ZipFile(bundle) as archive:
        archive.extractall(folder)
    manifest = json.loads((folder / "manifest.json").read_text(encoding="utf-8"))
    values = {"__dirname": str(folder)}
    for key, field in manifest["user_config"].items():
        values[f"user_config.{key}"] = answers[key] if field["required"] else answers.get(key, field["default"])

    def filled(text):
        for name, value in values.items():
            text = text.replace(f"${{{name}}}", value)
        return text

    launch = manifest["server"]["mcp_config"]
    return list(map(filled, [launch["command"], *launch["args"]])), {k: filled(v) for k, v in launch["env"].items()}
