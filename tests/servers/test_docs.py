import runpy

import pytest

from mcpbridge import ComponentTool, PipelineTool, Tool, ToolInvocationError, Toolset
from tests.support.processes import ROOT


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "docs" / "deep").mkdir(parents=True)
    (tmp_path / "docs" / "pets.md").write_text("# Pets\n\nDogs bark.\n\n## Cats\n\nThey sleep. Cats purr loudly.\n")
    (tmp_path / "docs" / "deep" / "cars.txt").write_text("Engines purr too, and need oil, fuel and much more care.")
    return tmp_path / "docs"


@pytest.fixture
def docs(folder, monkeypatch):
    monkeypatch.setenv("DOCS_DIR", str(folder))
    module = runpy.run_path(str(ROOT / "servers" / "docs.py"))
    return Toolset([module[name] for name in module["__all__"]])


def found(docs, query):
    return [each.path for each in docs["search"].invoke(query=query)["passages"]]


def test_there_is_one_tool_of_each_kind(docs):
    assert {each.name: type(each) for each in docs} == {
        "read_file": Tool,
        "search": ComponentTool,
        "quote": PipelineTool,
    }


def test_search_ranks_passages_and_quote_names_the_line(docs):
    assert found(docs, "cats purr") == ["pets.md", "deep/cars.txt"]
    quoted = docs["quote"].invoke(query="cats purr", limit=1)
    assert quoted == {"quotes": '"Cats purr loudly." (pets.md:7)', "sources": ["pets.md:7"]}


@pytest.mark.parametrize("query", ["", "?!", "zebra"])
def test_a_query_that_matches_nothing_finds_nothing(docs, query):
    assert found(docs, query) == []
    assert docs["quote"].invoke(query=query)["sources"] == []


def test_the_index_follows_the_folder_down_to_empty(docs, folder):
    assert found(docs, "zebra") == []
    (folder / "new.md").write_text("A zebra.")
    assert found(docs, "zebra") == ["new.md"]
    for file in [*folder.rglob("*.md"), *folder.rglob("*.txt")]:
        file.unlink()
    assert found(docs, "zebra") == []


def test_a_bom_crlf_and_bad_bytes_read_like_a_clean_file(docs, folder):
    (folder / "odd.MD").write_bytes(b"\xef\xbb\xbf# Zebra\r\nStripes \xff here.\r\n")
    (folder / "empty.md").touch()
    assert docs["read_file"].invoke(path="odd.MD") == "# Zebra\nStripes \ufffd here.\n"
    [passage] = docs["search"].invoke(query="stripes")["passages"]
    assert (passage.heading, passage.line) == ("Zebra", 1)


def test_nothing_outside_the_folder_or_hidden_in_it_is_read(docs, folder):
    outside = folder.with_name("docs-private")
    outside.mkdir()
    for file in (outside / "x.md", folder / ".env", folder / ".hidden.md"):
        file.write_text("zebra")
    links = {"file.md": outside / "x.md", "dir": outside, "env.md": folder / ".env", "loop.md": folder / "loop.md"}
    for name, target in links.items():
        (folder / name).symlink_to(target)
    assert found(docs, "zebra") == []
    for path in ("../docs-private/x.md", str(outside / "x.md"), "dir/x.md", *links, ".hidden.md", "", "a\0.md"):
        with pytest.raises(ToolInvocationError, match="has no Markdown or text file"):
            docs["read_file"].invoke(path=path)


def test_a_file_past_the_limit_is_refused_and_not_indexed(docs, folder):
    (folder / "big.txt").write_text("zebra " * 400_000)
    assert found(docs, "zebra") == []
    with pytest.raises(ToolInvocationError, match="too large"):
        docs["read_file"].invoke(path="big.txt")


def test_a_missing_folder_names_the_variable(docs, folder):
    folder.rename(folder.with_name("gone"))
    with pytest.raises(ToolInvocationError, match="Set DOCS_DIR"):
        found(docs, "cats")
