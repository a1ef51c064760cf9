"""Follows a page as its reader would, in an active virtualenv: `python -m tests.docs.reader PAGE EMPTY_FOLDER`.

It saves the page's files, runs its Python and its commands in turn, and compares what they print with the page.
"""

import io
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import types
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

import jsonschema

from mcpbridge.config.documents import read_document
from mcpbridge.config.models import json_schema
from mcpbridge.config.reader import read_config
from tests.docs.pages import blocks, readmes_tools
from tests.support.processes import ROOT, free_port, listener

PORTS = ("8000", "8001", "8002")
SERVES = re.compile(r"--transport http|^uvicorn ")
DIFFERS_EACH_TIME = re.compile(r"\d{4}-\d\d-\d\d[ T][\d:.+]+|\b\d+\.\d\d ?s\b|\b[0-9a-f]{12,}\b")


def shows(shown, printed):
    """Whether the two are alike, but for spacing, measured times and ids. In `shown`, `...` stands for anything."""
    shown, printed = (" ".join(DIFFERS_EACH_TIME.sub("*", each).split()) for each in (shown, printed))
    return re.fullmatch(".*".join(re.escape(part.strip()) for part in shown.split("...")), printed) is not None


def commands(text):
    """Each command and its output. A block with no prompt shows no output."""
    if not text.startswith("$ "):
        return [(line, "") for line in text.splitlines()]
    return [step.partition("\n")[::2] for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]]


def save(block):
    path = Path(block.file_name or f"excerpt.{block.language}").expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(block.text, "utf-8")
    return path


def check_config(block):
    path = save(block)
    jsonschema.validate(read_document(path), json_schema())
    assert read_config(path).warnings == []


class Reader:
    def __init__(self, page, stack):
        self.page, self.stack = page, stack
        self.ports = {port: str(free_port()) for port in PORTS}
        self.servers = {}
        self.printed = ""
        self.script = sys.modules["__main__"] = types.ModuleType("__main__")

    def read(self):
        text = self.page.read_text("utf-8")
        paths = {"/home/me": str(Path.home()), "/path/to/venv/bin/python": sys.executable}
        for written, real in {**self.ports, **paths, "--host 0.0.0.0": "--host 127.0.0.1"}.items():
            text = re.sub(rf"{written}\b", real, text)
        for block in blocks(text):
            try:
                self.take(block)
            except Exception as error:
                error.add_note(f"In the block at {self.page}:{block.line}")
                raise

    def take(self, block):
        if block.language == "python":
            self.run_python(block)
        elif not block.is_run:
            return
        elif block.language == "console":
            for command, shown in commands(block.text):
                self.run_command(command, shown)
        elif block.language == "yaml" or (block.language == "json" and "mcpServers" in json.loads(block.text)):
            check_config(block)
        elif block.file_name:
            save(block)
        elif block.lead.endswith("prints:"):
            assert shows(block.text, self.printed), f"It printed:\n{self.printed}"

    def run_python(self, block):
        with redirect_stdout(io.StringIO()) as output:
            if block.file_name:
                runpy.run_path(str(save(block).resolve()))
            else:
                exec(compile("\n" * (block.line - 1) + block.text, self.page, "exec"), vars(self.script))
        self.printed = output.getvalue()
        if comments := re.findall(r"^ *print\(.*\)  # (.*)", block.text, re.MULTILINE):
            assert shows("\n".join(comments), self.printed), f"It printed:\n{self.printed}"

    def run_command(self, command, shown):
        if SERVES.search(command) and not shown:
            self.serve(command)
        elif command.startswith("export "):
            variables = subprocess.check_output(["bash", "-ec", f"{command}\nenv -0"], text=True)
            os.environ.update(each.split("=", 1) for each in variables.split("\0")[:-1])
        else:
            done = subprocess.run(["bash", "-c", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            fails = command.endswith("# exits 1") or "\nError: " in f"\n{shown}"
            is_right = done.returncode == (1 if fails else 0) and shows(shown or "...", done.stdout)
            assert is_right, f"{command}\nexited with {done.returncode}, and printed:\n{done.stdout}"

    def serve(self, command):
        """As in a second terminal, until another server wants its port."""
        command = command.partition("  #")[0].removesuffix(" &")
        if "--port" not in command:
            command += f" --port {self.ports['8000']}"
        port = int(re.search(r"--port (\d+)", command)[1])
        server = self.servers.setdefault(port, self.stack.enter_context(ExitStack()))
        server.close()
        server.enter_context(listener(["bash", "-c", f"exec {command}"], port))


def move_into(folder):
    """A home folder that holds the README's `tools.py` and the repository's samples."""
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR"):
        os.environ.pop(name, None)
    os.environ.update(HOME=str(folder), COLUMNS="100", PYTHONUNBUFFERED="1")
    os.chdir(folder)
    sys.path.insert(0, str(folder))
    for name in ("configs", "examples"):
        shutil.copytree(ROOT / name, name)
    save(readmes_tools())


if __name__ == "__main__":
    page, folder = (Path(each).resolve() for each in sys.argv[1:])
    move_into(folder)
    with ExitStack() as stack:
        Reader(page, stack).read()
