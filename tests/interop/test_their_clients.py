import json
import sys
from pathlib import Path

import pytest

from mcpbridge import load_toolset
from tests.support import workshop
from tests.support.peers import NODE, NODE_MODULES, OLD_SDK_PYTHON
from tests.support.processes import CLI, run
from tests.support.serving import serving

pytestmark = pytest.mark.interop
HERE = Path(__file__).parent
CLIENTS = {
    "typescript": [NODE, HERE / "typescript_client.mjs", NODE_MODULES],
    "python-1": [OLD_SDK_PYTHON, HERE / "python_client.py"],
    "python-2": [sys.executable, HERE / "python_client.py"],
}
ADD = ["add", {"a": 1, "b": 2}]
CALLS = [ADD, ADD, ["fail", {}], ["everything", {}], ["interview", {"tag": "t"}], ["events", {}]]


@pytest.fixture(scope="module")
def url():
    with serving(load_toolset(workshop.__file__)) as url:
        yield url


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("transport", ["stdio", "http", "sse"])
def test_their_client_calls_our_server(client, transport, url):
    target = {"stdio": [*CLI, "serve", workshop.__file__], "http": [f"{url}/mcp"], "sse": [f"{url}/sse"]}[transport]
    done = run(*CLIENTS[client], json.dumps(CALLS), transport, *target)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    first, second, failure, everything, interview, _ = seen["results"]
    assert {"add", "everything"} <= set(seen["tools"])
    assert first["structuredContent"] == second["structuredContent"] == {"result": 3}
    assert failure["isError"]
    assert [block["type"] for block in everything["content"]] == ["text", "image", "audio", "resource", "resource_link"]
    assert interview["content"][0]["text"] == "yes+yes"
