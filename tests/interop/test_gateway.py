"""The sample configs, on other people's servers, behind one gateway, to other people's clients."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from mcpbridge import MCPToolset, StreamableHttpServerInfo, ToolInvocationError, load_toolset
from tests.support.peers import NODE, NODE_MODULES, node_program
from tests.support.processes import CLI, ROOT, eventually, free_port, listener, run

pytestmark = pytest.mark.interop
HERE, CONFIGS = Path(__file__).parent, ROOT / "configs"
CLIENTS = {
    "typescript": [NODE, HERE / "typescript_client.mjs", NODE_MODULES],
    "python": [sys.executable, HERE / "python_client.py"],
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, pinned_launchers):
    """A git repository and a home folder."""
    folder = tmp_path / "project"
    assert run("git", "init", "-q", folder).returncode == 0
    (folder / "note.txt").write_text("to be or not to be")
    monkeypatch.setenv("HOME", str(tmp_path))
    return folder


def seen_by(client, calls, *target):
    done = run(*CLIENTS[client], json.dumps(calls), *target, cwd="/")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_four_real_servers_and_a_local_file_behind_one_connection(client, transport, project):
    # A stdio client passes on no PROJECT, so the sample's default applies: the folder above its own.
    config = shutil.copytree(CONFIGS, project / "configs") / "workstation.yaml"
    note, entity = str(project / "note.txt"), {"name": "Ada", "entityType": "person", "observations": ["counts"]}
    calls = {
        "local": ["word_count", {"text": "one two"}],
        "read": ["files__read", {"path": note}],
        "outside": ["files__read", {"path": str(project.parent / "npx")}],
        "approved": ["files__write_file", {"path": str(project / "new.txt"), "content": "written"}],
        "git": ["git_status", {"repo_path": "/elsewhere"}],
        "remember": ["memory__create_entities", {"entities": [entity]}],
        "recall": ["memory__read_graph", {}],
        "sum": ["everything__get-sum", {"a": 1, "b": 2}],
        "image": ["everything__get-tiny-image", {}],
        "links": ["everything__get-resource-links", {"count": 1}],
        "chain": ["words_in_file", {"path": note}],
    }
    serve = [*CLI, "serve", config]
    if transport == "stdio":
        seen = seen_by(client, list(calls.values()), "stdio", *serve)
    else:
        with listener([*serve, "--transport", "http", "--port", port := free_port()], port):
            url = f"http://127.0.0.1:{port}/mcp"
            with MCPToolset(StreamableHttpServerInfo(url)) as tools:  # on a slow machine, some are announced late
                assert eventually(lambda: all(name in tools for name, _ in calls.values()), 60)
            seen = seen_by(client, list(calls.values()), "http", url)
        assert {name for name, _ in calls.values()} <= set(seen["tools"])

    assert "word_count" in seen["tools"]
    assert {"files__edit_file", "git_commit", "everything__get-env"}.isdisjoint(seen["tools"])
    results = dict(zip(calls, seen["results"], strict=True))
    texts = {key: result["content"][0].get("text") for key, result in results.items()}
    assert [key for key, result in results.items() if result.get("isError")] == ["outside"], texts
    assert (texts["local"], texts["read"], texts["chain"]) == ("2", "to be or not to be", "6")
    assert "outside allowed directories" in texts["outside"]
    assert "new.txt" in texts["git"] and (project / "new.txt").read_text() == "written"
    assert results["recall"]["structuredContent"]["entities"] == [entity]
    assert "3" in texts["sum"]
    assert "image" in [block["type"] for block in results["image"]["content"]]
    assert results["links"]["content"][-1]["type"] == "resource_link"


def test_a_real_servers_links_resolve_when_it_is_served_twice(tmp_path):
    command, *arguments = node_program("server-everything")
    entry = {"command": command, "args": arguments}
    (config := tmp_path / "twice.json").write_text(json.dumps({"mcpServers": {"a": entry, "b": entry}}))
    with load_toolset(config) as tools:
        links = [tools[f"{name}__get-resource-links"].invoke(count=1)[-1].uri for name in "ab"]
        assert links[1] == f"mcpbridge://b/{links[0]}"
    with (
        listener([*CLI, "serve", config, "--transport", "http", "--port", port := free_port()], port),
        MCPToolset(StreamableHttpServerInfo(f"http://127.0.0.1:{port}/mcp")) as tools,
    ):
        assert eventually(lambda: "a__echo" in tools and "b__echo" in tools, 60)
        for name in "ba":
            link = tools[f"{name}__get-resource-links"].invoke(count=1)[-1]
            assert [each.uri for each in tools.read_resource(link.uri)] == [link.uri]
        assert {"a__simple-prompt", "b__simple-prompt"} <= {each.name for each in tools.prompts}


def test_a_desktop_clients_own_file_is_served_as_it_is():
    calls = [["memory__read_graph", {}], ["time__get_current_time", {"timezone": "UTC"}]]
    graph, now = seen_by("typescript", calls, "stdio", *CLI, "serve", CONFIGS / "claude_desktop_config.json")["results"]
    assert graph["structuredContent"] == {"entities": [], "relations": []}
    assert json.loads(now["content"][0]["text"])["timezone"] == "UTC"


def test_the_roles_and_the_rule_of_the_team_sample_hold_on_real_servers(tmp_path):
    (tmp_path / "files" / "drafts").mkdir(parents=True)
    (tmp_path / "tokens.env").write_text("LEAD_TOKEN=of-the-lead\nADA_TOKEN=of-ada\nGUEST_TOKEN=of-the-guest\n")
    config, port = shutil.copy(CONFIGS / "team.yaml", tmp_path), free_port()
    with listener(
        [*CLI, "serve", config, "--transport", "http", "--port", port], port, env={"TEAM_DATA": str(tmp_path)}
    ):
        url = f"http://127.0.0.1:{port}/mcp"
        ada, guest = (MCPToolset(StreamableHttpServerInfo(url, token=token)) for token in ("of-ada", "of-the-guest"))
        with ada, guest:
            assert eventually(lambda: "files__write_file" in ada and "memory__read_graph" in ada, 60)
            ada["files__write_file"].invoke(path="drafts/a.md", content="a draft")
            with pytest.raises(ToolInvocationError, match="Write only under drafts"):
                ada["files__write_file"].invoke(path="drafts/../a.md", content="no draft")
            assert eventually(lambda: "files__read_text_file" in guest, 60)
            assert "a draft" in str(guest["files__read_text_file"].invoke(path="drafts/a.md"))
            assert "files__write_file" not in guest and "memory__read_graph" not in guest


def test_each_token_of_the_teams_gateway_gets_its_own_tools():
    tokens, port = {"ADMIN_TOKEN": "a" * 32, "CI_TOKEN": "c" * 32}, free_port()
    with listener([*CLI, "serve", CONFIGS / "team.toml", "--transport", "http", "--port", port], port, env=tokens):
        url = f"http://127.0.0.1:{port}/mcp"
        admin, ci = (MCPToolset(StreamableHttpServerInfo(url, token=token)) for token in tokens.values())
        with admin, ci:
            assert eventually(lambda: "time__get_current_time" in ci, 60)
            assert "UTC" in str(ci["time__get_current_time"].invoke(timezone="UTC"))
            assert admin["word_count"].invoke(text="one") == 1 and "word_count" not in ci
