"""Search by meaning with the real model, which comes from Hugging Face."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest

from mcpbridge import SearchableToolset, StdioServerInfo, Tool, from_dict
from mcpbridge.invoker.search import model
from tests.support.processes import eventually

DESCRIBED = {
    "create_directory": "Create a new directory.",
    "send_email": "Send an email to a recipient.",
    "get_forecast": "Get the weather forecast for a city.",
    "odd": "\ud83d 天气 " + "very long " * 5000,
}


def tools():
    return [Tool(name, text, {"type": "object"}, lambda: None) for name, text in DESCRIBED.items()]


def best(search, *queries):
    async def main():
        await search.wait_indexed()
        return [(await search.search_async(query, 1))[0].name for query in queries]

    return asyncio.run(main())


@pytest.fixture(scope="module")
def folder():
    return Path(model._downloaded(model.DEFAULT_MODEL)[1]).parent


def test_it_finds_what_shares_no_word_and_a_second_start_embeds_nothing(monkeypatch):
    queries = ["make a folder", "will it rain tomorrow?", "write my boss a letter"]
    assert best(SearchableToolset(tools(), embeddings=True), *queries) == [
        "create_directory",
        "get_forecast",
        "send_email",
    ]
    monkeypatch.setattr(model.LocalModel, "__call__", lambda self, texts: pytest.fail(f"It embedded {texts}."))
    best(SearchableToolset(tools(), embeddings=True))


def test_a_folder_serves_as_the_model_and_is_saved(folder):
    search = from_dict(SearchableToolset([], embeddings=folder).to_dict())
    assert search.embeddings == str(folder)
    search.add(tools()[0])
    assert best(search, "make a folder") == ["create_directory"]


def run(program, **environment):
    command = [sys.executable, "-c", f"import asyncio, time, mcpbridge\n{program}"]
    return subprocess.run(command, env={**os.environ, **environment}, capture_output=True, text=True, timeout=60)


def test_without_a_network_only_a_model_that_was_never_fetched_fails(folder, tmp_path):
    program = "asyncio.run(mcpbridge.SearchableToolset([], embeddings=True).wait_indexed())"
    assert run(program, HF_HUB_OFFLINE="1").returncode == 0
    failed = run(program, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    assert "Without a network, give a folder" in failed.stderr.splitlines()[-1]


def test_a_program_can_end_while_it_indexes(folder):
    ended = run("""
from mcpbridge.core.runtime.files import cache_folder
tools = [mcpbridge.Tool(f"t{n}", "word " * 200, {"type": "object"}, lambda: None) for n in range(2000)]
mcpbridge.SearchableToolset(tools, embeddings=True).warm_up()
while not cache_folder().exists():
    time.sleep(0.05)
time.sleep(0.3)""")
    assert (ended.returncode, ended.stderr) == (0, "")


@pytest.mark.parametrize("how", ["flags", "config"])
def test_it_is_served(folder, connect, tmp_path, how):
    lines = [f"@tool\ndef {name}(): {text!r}\n" for name, text in list(DESCRIBED.items())[:3]]
    (tmp_path / "tools.py").write_text("from mcpbridge import tool\n" + "".join(lines))
    (tmp_path / "config.yaml").write_text("local: [tools.py]\nsearch: {embeddings: true}\n")
    arguments = ["tools.py", "--search", "--embeddings"] if how == "flags" else ["config.yaml"]
    passed_on = {name: os.environ[name] for name in os.environ if name.startswith(("HF_", "MCPBRIDGE_"))}
    command = StdioServerInfo(sys.executable, ["-m", "mcpbridge", "serve", *arguments], env=passed_on, cwd=tmp_path)
    search = connect(command)["search_tools"]
    assert eventually(lambda: "get_forecast" in search.invoke(query="rain tomorrow?", limit=1), 30)
