"""A config file loaded in Python."""

import json
import shutil
import sys

import pytest

from mcpbridge import (
    ConfigError,
    MCPConnectionError,
    SerializationError,
    ToolCall,
    ToolInvoker,
    ToolRefusedError,
    Toolset,
    load_toolset,
)
from tests.support.rogue import ROGUE


@pytest.fixture
def load(tmp_path, monkeypatch):
    made = []
    monkeypatch.chdir("/")

    def write_and_load(servers, **sections):
        (tmp_path / "c.json").write_text(json.dumps({"mcpServers": servers, **sections}))
        made.append(load_toolset(tmp_path / "c.json"))
        return made[-1]

    yield write_and_load
    for toolset in made:
        toolset.close()


def test_it_is_lazy_and_is_saved_as_endpoints(load, rogue, monkeypatch):
    monkeypatch.setenv("API_KEY", "marker-of-a-key")
    chain = {"steps": {"sum": {"tool": "a__add", "with": {"a": {"from": "input.n"}, "b": 1}}}}
    entry = {**rogue.entry(), "env": {"API_KEY": "${API_KEY}"}}
    tools = load({"a": entry}, pipelines={"next": chain}, middleware=[{"approval": {"tools": "*crash"}}])
    saved = json.dumps(tools.to_dict())
    assert tools and repr(tools) and ToolInvoker(tools) and rogue.events("start") == []
    assert "mcpbridge.StdioServerInfo" in saved and "marker" not in saved and "inputSchema" not in saved
    with Toolset.from_dict(json.loads(saved)) as restored:
        assert restored["next"].invoke(n=2) == "3"
        with pytest.raises(ToolRefusedError):
            restored["a__crash"].invoke()
        assert json.dumps(restored.to_dict()) == saved
    assert rogue.running() == []


def test_a_literal_secret_works_and_is_not_saved(load, rogue):
    tools = load({"a": {**rogue.entry(), "env": {"API_KEY": "literal-key"}}})
    assert tools["a__env"].invoke(name="API_KEY") == "literal-key"
    with pytest.raises(SerializationError, match="API_KEY"):
        tools.to_dict()


def test_relative_paths_start_beside_the_file(load, tmp_path):
    shutil.copy(ROGUE, tmp_path / "server.py")
    (tmp_path / "vars.env").write_text("COLOUR='red; $(id) *'\n")
    (tmp_path / "beside.py").write_text("from mcpbridge import tool\n@tool(name='a.b')\ndef f() -> int: return 1")
    entry = {"command": sys.executable, "args": ["server.py"], "envFile": "vars.env", "env": {"COPY": "${COLOUR}"}}
    tools = load({"My Server": entry}, local="beside.py")
    assert tools["My_Server__env"].invoke(name="COPY") == "red; $(id) *"
    assert (tools[0].name[:4], tools[0].invoke()) == ("a_b_", 1)


def test_each_servers_options_apply(load, rogue, caplog):
    options = {"include": ["add", "echo", "ecko"], "rename": {"add": "plus"}, "descriptions": {"add": "One more."}}
    tools = load({"a": {**rogue.entry(), **options, "prefix": "m", "fixed_arguments": {"add": {"b": 1}}}})
    assert [tool.name for tool in tools] == ["m__plus", "m__echo"]
    assert (tools[0].description, list(tools[0].parameters["properties"])) == ("One more.", ["a"])
    assert tools[0].invoke(a=1, b=40) == "2"
    assert "'ecko', which matches no tool. Did you mean 'echo'" in caplog.text


def test_middleware_sees_each_call_once_however_it_is_made(load, rogue, tmp_path):
    chain = {"steps": {"one": {"tool": "a__count"}}}
    tools = load({"a": rogue.entry()}, pipelines={"chain": chain}, middleware=[{"audit": {"path": "audit.jsonl"}}])
    assert tools["a__add"].invoke(a=1, b=2) == "3"
    assert tools["chain"].invoke() == "count=1"
    results = ToolInvoker(tools, execute_sequentially=True).invoke([ToolCall("1", "chain"), ToolCall("2", "a__fail")])
    assert [(each.text, each.is_error) for each in results] == [("count=2", False), ("the disk is full", True)]
    lines = map(json.loads, (tmp_path / "audit.jsonl").read_text().splitlines())
    assert [line["tool"] for line in lines] == ["a__add", "a__count", "chain", "a__count", "chain", "a__fail"]


def test_a_broken_server_costs_only_its_tools(load, rogue, caplog):
    tools = load(
        {"b": {**rogue.entry(), "env": {"K": "${NOT_SET_ANYWHERE}"}}, "a": {**rogue.entry(), "include": "add"}}
    )
    assert [tool.name for tool in tools] == ["a__add"]
    assert "NOT_SET_ANYWHERE is not set" in caplog.text


def test_with_every_server_broken_it_fails_and_can_be_tried_again(load, rogue, monkeypatch):
    tools = load({"a": {**rogue.entry(), "env": {"K": "${SET_LATER}"}}})
    with pytest.raises(MCPConnectionError, match="SET_LATER"):
        tools.warm_up()
    monkeypatch.setenv("SET_LATER", "1")
    assert "a__add" in tools


def test_the_wrong_file_is_an_error(tmp_path):
    (tmp_path / "c.json").write_text('{"mcpservers": {}}')
    with pytest.raises(ConfigError, match=r"nothing to serve.*Did you mean 'mcpServers'"):
        load_toolset(tmp_path / "c.json")
