import json
import subprocess
from contextlib import contextmanager

import pytest

from mcpbridge import (
    ImageContent,
    MCPToolset,
    ResourceLink,
    SSEServerInfo,
    StdioServerInfo,
    StreamableHttpServerInfo,
    ToolInvocationError,
    from_dict,
)
from tests.support.peers import entry, node_program, python_server
from tests.support.processes import free_port, listener

pytestmark = pytest.mark.interop


@contextmanager
def everything(transport, port):
    if transport == "stdio":
        yield StdioServerInfo(**entry(node_program("server-everything")))
        return
    # It takes no address to bind, so a preloaded script keeps it on loopback.
    command = node_program("server-everything", transport)
    command[1:1] = ["--require", __file__.replace("test_their_servers.py", "loopback_only.cjs")]
    with listener(command, port, env={"PORT": str(port)}, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        url = f"http://127.0.0.1:{port}"
        yield SSEServerInfo(f"{url}/sse") if transport == "sse" else StreamableHttpServerInfo(f"{url}/mcp")


@pytest.mark.parametrize("transport", ["stdio", "streamableHttp", "sse"])
def test_server_everything(transport):
    steps = []
    callbacks = {"progress_callback": lambda *step: steps.append(step), "sampling_callback": lambda _: "from the model"}
    with everything(transport, free_port()) as endpoint, MCPToolset(endpoint, **callbacks) as tools:
        assert tools["echo"].invoke(message="hi") == "Echo: hi"
        assert any(isinstance(block, ImageContent) for block in tools["get-tiny-image"].invoke())
        assert "temperature" in tools["get-structured-content"].invoke(location="Chicago")
        tools["trigger-long-running-operation"].invoke(duration=0.2, steps=2)
        assert [step[:2] for step in steps] == [(1, 2), (2, 2)]
        assert "from the model" in tools["trigger-sampling-request"].invoke(prompt="Hello")
        link = next(block for block in tools["get-resource-links"].invoke(count=1) if isinstance(block, ResourceLink))
        assert tools.read_resource(link.uri)[0].uri == link.uri
        assert tools.resources
        assert tools.get_prompt("simple-prompt").messages


@pytest.mark.parametrize("transport", ["streamableHttp", "sse"])
def test_a_restart_of_server_everything_is_invisible(transport):
    port = free_port()
    with everything(transport, port) as endpoint:
        tools = MCPToolset(endpoint, eager_connect=True)
    with everything(transport, port), tools:
        assert tools["echo"].invoke(message="back") == "Echo: back"


def test_server_filesystem(tmp_path):
    (tmp_path / "note.txt").write_text("hello")
    with MCPToolset(StdioServerInfo(**entry(node_program("server-filesystem", tmp_path))), read_only=True) as tools:
        assert tools["read_text_file"].invoke(path=str(tmp_path / "note.txt")) == {"content": "hello"}
        assert "write_file" not in tools
        with pytest.raises(ToolInvocationError, match="ENOENT"):
            tools["read_text_file"].invoke(path=str(tmp_path / "missing.txt"))


def test_mcp_server_time_after_saving_and_restoring():
    saved = json.dumps(MCPToolset(StdioServerInfo(**entry(python_server("time")))).to_dict())
    with from_dict(json.loads(saved)) as tools:
        answer = tools["convert_time"].invoke(source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo")
    assert "T21:00:00+09:00" in str(answer)
