"""A gateway with a token and an env file for each of a few people."""

import json
import os
import sys
import time
from pathlib import Path

import pytest

from mcpbridge import MCPToolset, StreamableHttpServerInfo
from tests.support.gateways import Served
from tests.support.processes import alive
from tests.support.wire import post

PEOPLE = ("ada", "bob", "guest")


def save(path, text):
    """As if some time ago, so that nothing waits for the file to come to rest."""
    path.write_bytes(text.encode())
    os.utime(path, (time.time() - 5,) * 2)


class Team(Served):
    """Ada and Bob have env files. The guest has none."""

    def __init__(self, folder):
        super().__init__(folder)
        self.folder, self._starts = folder, folder / "starts"
        self._starts.touch()
        (folder / "people").mkdir()
        self.tokens = [{"env": f"{name}_TOKEN", "name": name, "envFile": f"people/{name}.env"} for name in PEOPLE]
        del self.tokens[-1]["envFile"]
        for name in PEOPLE[:2]:
            self.give(name, f"KEY={name}.first-secret")

    def give(self, name, *lines):
        save(self.folder / "people" / f"{name}.env", "\n".join(lines))

    def write(self, servers, **sections):
        super().write(servers, **{"auth": {"tokens": self.tokens}, **sections})

    def program(self, *args, env=(), **options):
        script = ["-S", str(Path(__file__).with_name("own_server.py")), *args]
        return {"command": sys.executable, "args": script, "env": {"STARTS": str(self._starts), **dict(env)}, **options}

    def started(self):
        return [int(pid) for pid in self._starts.read_text().split()]

    def running(self):
        return [pid for pid in self.started() if alive(pid)]

    def ask(self, who, method, /, **params):
        """`who` is one of PEOPLE, or a JWT."""
        headers = {"Authorization": f"Bearer {f'gateway-key-of-{who}' if who in PEOPLE else who}"}
        return json.loads(post(f"{self.url}/mcp", method, params, headers).text.strip().rpartition("data: ")[2])

    def listed(self, who):
        return {tool["name"]: tool for tool in self.ask(who, "tools/list")["result"]["tools"]}

    def said(self, who, tool, /, **arguments):
        """The text of the result or of the error."""
        reply = self.ask(who, "tools/call", name=tool, arguments=arguments)
        return reply["result"]["content"][0]["text"] if "result" in reply else str(reply["error"])

    def about(self, who, server="own"):
        said = self.said(who, f"{server}__about")
        assert said.startswith('{"pid'), said
        return json.loads(said)

    def client(self, who, **options):
        endpoint = StreamableHttpServerInfo(f"{self.url}/mcp", token=f"gateway-key-of-{who}")
        return self.enter_context(MCPToolset(endpoint, **options))


@pytest.fixture
def team(tmp_path, monkeypatch):
    for name in PEOPLE:
        monkeypatch.setenv(f"{name}_TOKEN", f"gateway-key-of-{name}")
    with Team(tmp_path) as gateway:
        yield gateway
    assert gateway.running() == []
