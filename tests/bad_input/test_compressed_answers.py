"""A small answer that unpacks to a huge one counts at its unpacked size, wherever it is read."""

import asyncio
import gzip
import tracemalloc

import pytest

from mcpbridge import ClientCredentials, MCPBridgeError, MCPToolset, SSEServerInfo, StreamableHttpServerInfo
from mcpbridge.server.auth.signing_keys import KeysUnavailable, SigningKeys
from tests.support.loopback import LoopbackServer, QuietHandler

BOMB = gzip.compress(b" " * 2**24) * 16


class Bombs(QuietHandler):
    """Answers with the status in the path. It is 200 for any other path, such as OAuth's metadata."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(int(self.path[1:]) if self.path[1:].isdigit() else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(BOMB)))
        self.send_header("Location", "/200")
        self.end_headers()
        self.wfile.write(BOMB)

    do_POST = do_GET


@pytest.fixture(scope="module")
def base():
    with LoopbackServer(Bombs) as server:
        yield server.url


@pytest.fixture
def in_little_memory():
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * 2**20


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "status", "told"),
    [
        (StreamableHttpServerInfo, 200, "over the limit of 1048576 bytes"),
        (StreamableHttpServerInfo, 307, "over the limit of 4 MiB"),
        (SSEServerInfo, 307, "over the limit of 4 MiB"),
        (StreamableHttpServerInfo, 401, "authorization failed"),
        (StreamableHttpServerInfo, 500, "HTTP 500"),
        (SSEServerInfo, 500, "HTTP 500"),
    ],
)
def test_a_servers_answer(base, in_little_memory, kind, status, told):
    auth = ClientCredentials(client_id="id", client_secret="a-long-secret", issuer=base) if status == 401 else None
    with pytest.raises(MCPBridgeError, match=told):
        MCPToolset(kind(f"{base}/{status}", auth=auth), max_message_bytes=2**20, connection_timeout=20).warm_up()


def test_an_issuers_keys(base, in_little_memory, caplog):
    with pytest.raises(KeysUnavailable):
        asyncio.run(SigningKeys(base, f"{base}/200").named(None))
    assert "over the limit of 4 MiB" in caplog.text
