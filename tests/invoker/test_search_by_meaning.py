"""With a function of the test's own. tests/frameworks/test_embeddings.py has the real model."""

import asyncio
import json
import shutil
import sqlite3
import threading
from contextlib import closing

import pytest

from mcpbridge import (
    Caller,
    ConfigError,
    MCPBridgeError,
    MCPToolset,
    SearchableToolset,
    Tool,
    ToolCall,
    ToolInvoker,
    ToolServer,
    Toolset,
    from_dict,
    open_gateway,
)
from mcpbridge.config.reader import read_config
from mcpbridge.core.runtime.files import cache_folder
from mcpbridge.gateway.search import behind_search
from mcpbridge.invoker.search import meaning, model
from tests.samples import v1_embeddings
from tests.support.processes import ROOT, eventually

TOPICS = [("folder", "directory"), ("history", "log"), ("browser",), ("commit", "git"), ("mail", "letter")]


def by_topic(texts):
    return [[sum(word in text.lower() for word in topic) for topic in TOPICS] for text in texts]


def described(name, description):
    return Tool(name, description, {"type": "object"}, lambda: name)


def tools():
    return [
        described("go_back", "Go back in the browser's history."),
        described("git_log", "Shows what was recorded."),
        described("createDirectory", "Makes one."),
    ]


class Model:
    def __init__(self, embed=by_topic):
        self.embed, self.seen = embed, []

    def __call__(self, texts):
        self.seen += texts
        return self.embed(texts)


def found(toolset, query, *, wait=True, **options):
    async def main():
        if wait:
            await toolset.wait_indexed()
        return [each.name for each in await toolset.search_async(query, **options)]

    return asyncio.run(main())


def test_meaning_and_words_are_mixed():
    assert found(SearchableToolset(tools()), "commit history") == ["go_back"]
    search = SearchableToolset(tools(), embeddings=by_topic)
    assert found(search, "commit history") == ["git_log", "go_back"]
    assert found(search, "folder") == ["createDirectory"]
    assert found(search, "recorded") == ["git_log"]  # a word that the model does not know
    assert found(search, "go_back", limit=1) == ["go_back"]
    assert found(search, "weather") == found(search, " ") == []
    assert found(search, "commit history", caller=Caller(allowed={"tools": ["go_*"]})) == ["go_back"]
    assert found(SearchableToolset([], embeddings=by_topic), "folder") == []


def test_an_async_function_runs_on_the_programs_loop():
    loops = set()

    async def embed(texts):
        loops.add(asyncio.get_running_loop())
        return by_topic(texts)

    async def main():
        search = SearchableToolset(tools(), embeddings=embed)
        await search.wait_indexed()
        assert [each.name for each in await search.search_async("folder")] == ["createDirectory"]
        assert loops == {asyncio.get_running_loop()}

    asyncio.run(main())


def test_nothing_waits_for_the_index():
    began, release = threading.Event(), threading.Event()

    def slow(texts):
        began.set()
        assert release.wait(30)
        return by_topic(texts)

    with SearchableToolset(tools(), embeddings=slow) as search:
        assert began.wait(10)
        calls = [ToolCall("1", "search_tools", {"query": "commit history"}), ToolCall("2", "git_log")]
        searched, called = ToolInvoker(search).invoke(calls)
        assert ([each["name"] for each in json.loads(searched.text)], called.text) == (["go_back"], "git_log")
        release.set()
        assert found(search, "commit history")[0] == "git_log"


def test_a_second_start_embeds_only_what_is_new():
    first, second, third = Model(), Model(), Model()
    asyncio.run(SearchableToolset(tools(), embeddings=first).wait_indexed())
    assert first.seen[2] == "create Directory. Makes one"
    asyncio.run((search := SearchableToolset(tools(), embeddings=second)).wait_indexed())
    assert second.seen == []
    assert found(search, "folder") == ["createDirectory"]
    asyncio.run(SearchableToolset([*tools(), described("post", "A letter")], embeddings=third).wait_indexed())
    assert third.seen == ["post. A letter"]


@pytest.mark.parametrize("change", [lambda vector: vector[::-1], lambda vector: [0, *vector]])
def test_another_models_vectors_are_never_used(change):
    found(SearchableToolset(tools(), embeddings=Model()), "folder")
    other = Model(lambda texts: list(map(change, by_topic(texts))))
    search = SearchableToolset(tools(), embeddings=other)
    assert found(search, "folder") == []
    assert found(search, "folder") == ["createDirectory"]
    assert found(SearchableToolset(tools(), embeddings=other), "folder") == ["createDirectory"]


def test_changes_are_indexed_before_anybody_searches():
    inner, embed = Toolset(tools()), Model()
    with SearchableToolset(inner, embeddings=embed) as search:
        found(search, "folder")
        inner.add(described("post", "A letter"))
        assert eventually(lambda: "post. A letter" in embed.seen)
        assert found(search, "mail") == ["post"]


@pytest.mark.parametrize(
    ("embed", "reason"),
    [
        (lambda texts: 1 / 0, "ZeroDivisionError"),
        (lambda texts: None, "one list of finite numbers"),
        (lambda texts: [[1.0]], "for each of its 3 texts"),
        (lambda texts: [[float("nan")] for _ in texts], "finite"),
        (lambda texts: [[1.0] * len(text) for text in texts], "one length"),
    ],
)
def test_words_alone_rank_when_the_function_fails(embed, reason, caplog):
    search = SearchableToolset(tools(), embeddings=embed)
    with pytest.raises(MCPBridgeError, match=reason):
        asyncio.run(search.wait_indexed())
    assert found(search, "history", wait=False) == ["go_back"]
    assert caplog.text.count("ranks by words alone") == 1


def test_words_alone_rank_when_a_query_hangs(monkeypatch, caplog):
    async def embed(texts):
        await asyncio.sleep(30 if texts == ["history"] else 0)
        return by_topic(texts)

    monkeypatch.setattr(meaning, "_QUERY_SECONDS", 0.01)
    assert found(SearchableToolset(tools(), embeddings=embed), "history") == ["go_back"]
    assert "its query could not be embedded" in caplog.text


def test_a_damaged_cache_is_replaced(caplog):
    cache_folder().mkdir(parents=True)
    (cache_folder() / "vectors.v1.sqlite3").write_text("not a database" * 100)
    assert found(SearchableToolset(tools(), embeddings=Model()), "folder") == ["createDirectory"]
    assert "could not be used" in caplog.text
    asyncio.run(SearchableToolset(tools(), embeddings=(again := Model())).wait_indexed())
    assert again.seen == []


@pytest.mark.parametrize(
    "change",
    [
        "",
        "UPDATE vectors SET vector = zeroblob(8)",
        "UPDATE vectors SET vector = zeroblob(7)",
        "ALTER TABLE vectors DROP COLUMN writer",
    ],
    ids=["as stored", "another model", "cut short", "another table"],
)
def test_an_old_or_foreign_cache_is_harmless(change):
    cache_folder().mkdir(parents=True)
    path = shutil.copy(ROOT / "tests" / "samples" / "v1.vectors.sqlite3", cache_folder() / "vectors.v1.sqlite3")
    with closing(sqlite3.connect(path)) as database:
        database.executescript(change)
    search = SearchableToolset(tools(), embeddings=v1_embeddings.by_topic)
    assert found(search, "history") == ["go_back"]  # another model's vectors are found out here, and words rank
    assert found(search, "unrecorded") == ["git_log"]  # which words alone do not find


def test_a_function_is_saved_by_its_import_path():
    saved = SearchableToolset([], embeddings=json.dumps).to_dict()
    assert from_dict(saved, allowed_modules=["json"]).embeddings is json.dumps
    assert "embeddings" not in SearchableToolset([]).to_dict()["data"]


def test_mistakes_are_named_at_once(tmp_path, monkeypatch):
    with pytest.raises(TypeError, match="embeddings must be"):
        SearchableToolset([], embeddings=3)
    for missing in (tmp_path / "none", "./none", ""):
        with pytest.raises(ConfigError, match="is no folder"):
            SearchableToolset([], embeddings=missing)
    with pytest.raises(ConfigError, match=r"must hold tokenizer\.json"):
        SearchableToolset([], embeddings=tmp_path)
    monkeypatch.setattr(model, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r"mcpbridge\[embeddings\]"):
        SearchableToolset([], embeddings=True)


def test_a_config_puts_its_gateway_behind_a_search_and_flags_add_to_it(tmp_path, monkeypatch):
    (tmp_path / "t.py").write_text("from mcpbridge import tool\n@tool\ndef a(): ...\n@tool\ndef b(): ...\n")

    def gateway(search):
        (tmp_path / "c.json").write_text(json.dumps({"local": ["t.py"], "search": search}))
        return open_gateway(tmp_path / "c.json")

    def listed(toolset):
        with MCPToolset(ToolServer(toolset)) as served:
            return [each.name for each in served]

    own = ["search_tools", "call_tool"]
    assert (listed(gateway(False).tools), listed(gateway(True).tools)) == (["a", "b"], own)
    assert listed(behind_search(Toolset([gateway({"pin": "a"}).tools]), ["b"], False)) == [*own, "a", "b"]
    assert gateway(True).config.other_sections == {}
    with pytest.raises(ConfigError, match=r"search\.embedding is not a known key"):
        gateway({"embedding": True})
    (tmp_path / "model").mkdir()
    with pytest.raises(ConfigError, match=r"search\.embeddings: The folder .*model must hold"):
        gateway({"embeddings": "model"})
    monkeypatch.setattr(model, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=r"mcpbridge\[embeddings\]"):
        gateway({"embeddings": True})


def test_an_editors_own_search_settings_are_left_alone(tmp_path):
    (tmp_path / "settings.json").write_text(json.dumps({"context_servers": {}, "search": {"whole_word": True}}))
    assert read_config(tmp_path / "settings.json").search is None
