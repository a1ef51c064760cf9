"""Proxies and private certificate authorities. Every proxy and server here is the test's own, on loopback."""

import asyncio
import json
import os
import select
import socket
import socketserver
import ssl
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from urllib.parse import urlsplit

import anyio
import httpx2
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from mcpbridge import MCPConnectionError, SSEServerInfo, StdioServerInfo, StreamableHttpServerInfo
from mcpbridge.client.oauth.login import log_in
from mcpbridge.client.proxies import new_http_client, proxy_for
from tests.support.issuer import new_key
from tests.support.processes import free_port


@pytest.fixture(autouse=True)
def _no_proxy_settings(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def proxy():
    """Starts a listener that gives each connection to a function. Returns its address."""
    servers = []

    def start(handle):
        server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), lambda client, *_: handle(client))
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        servers.append(server)
        return f"127.0.0.1:{server.server_address[1]}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def answering(status):
    def handle(client):
        client.recv(65536)
        client.sendall(f"HTTP/1.1 {status} No\r\nContent-Length: 0\r\nConnection: close\r\n\r\n".encode())
        with suppress(OSError):
            while client.recv(65536):
                pass

    return handle


@pytest.mark.parametrize(("scheme", "style"), [("socks5", "json"), ("socks5h", "sse"), ("socks", "stream")])
def test_a_server_is_reached_through_socks(connect, web, proxy, monkeypatch, scheme, style):
    def socks(client):
        client.recv(16)
        client.sendall(b"\5\0")
        asked_for.append(int.from_bytes(client.recv(512)[-2:]))
        client.sendall(b"\5\0\0\1" + bytes(6))
        with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as server, suppress(OSError):
            other = {client: server, server: client}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)

    url, asked_for = web(style), []
    monkeypatch.setenv("ALL_PROXY", f"{scheme}://{proxy(socks)}")
    assert connect((SSEServerInfo if style == "sse" else StreamableHttpServerInfo)(url))["seen"].invoke()
    assert set(asked_for) == {urlsplit(url).port}


@pytest.mark.parametrize(
    ("no_proxy", "url", "is_direct"),
    [
        ("localhost, corp.example", "https://mcp.corp.example/mcp", True),
        ("*.corp.example", "https://mcp.corp.example", True),
        ("corp.example", "https://notcorp.example", False),
        ("corp.example:8443", "https://corp.example:8443", True),
        ("corp.example:8443", "https://corp.example", False),
        ("192.0.2.0/24", "http://192.0.2.7:8000", True),
        ("192.0.2.0/24", "http://198.51.100.7", False),
        ("::1", "http://[::1]:8000", True),
        ("other,*", "https://corp.example", True),
        ("https://corp.example", "https://corp.example/mcp", True),
    ],
)
def test_no_proxy_is_read_as_people_write_it(monkeypatch, no_proxy, url, is_direct):
    monkeypatch.setenv("ALL_PROXY", "proxy.example:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert proxy_for(httpx2.URL(url)) == (None if is_direct else "http://proxy.example:3128")


def test_a_proxy_that_cannot_be_used_spares_a_host_in_no_proxy(connect, web, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"socks4://127.0.0.1:{free_port()}")
    with pytest.raises(MCPConnectionError, match="the proxy in ALL_PROXY cannot be used"):
        connect(StreamableHttpServerInfo(web())).warm_up()
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert connect(StreamableHttpServerInfo(web()))["seen"].invoke()


@pytest.mark.parametrize("kind", [StreamableHttpServerInfo, SSEServerInfo])
@pytest.mark.parametrize(
    ("proxy_scheme", "scheme", "status", "told"),
    [
        ("http", "http", None, " cannot be reached"),
        ("socks5", "http", None, " cannot be reached"),
        ("socks5", "http", 400, " did not connect us"),
        ("http", "https", 403, " did not connect us.*403"),
        ("http", "http", 407, " answered HTTP 407"),
        ("http", "http", 502, ", or the server behind it, answered HTTP 502"),
    ],
)
def test_a_proxys_error_names_the_proxy(connect, web, proxy, monkeypatch, kind, proxy_scheme, scheme, status, told):
    address = proxy(answering(status)) if status else f"127.0.0.1:{free_port()}"
    monkeypatch.setenv("ALL_PROXY", f"{proxy_scheme}://ada:made-up-pass@{address}")
    with pytest.raises(MCPConnectionError, match=f"the proxy {proxy_scheme}://{address}{told}") as raised:
        connect(kind(f"{scheme}://127.0.0.1:{free_port()}/mcp")).warm_up()
    assert "made-up-pass" not in str(raised.value)


def test_signing_in_takes_the_same_way(connect, web, monkeypatch):
    url = web(intercept=lambda handler, _: handler.reply(401, headers={"WWW-Authenticate": "Bearer"}))
    monkeypatch.setenv("ALL_PROXY", f"socks://127.0.0.1:{free_port()}")
    with pytest.raises(MCPConnectionError, match=r"Cannot sign in to .* the proxy socks5://.* cannot be reached"):
        asyncio.run(log_in(StreamableHttpServerInfo(url), print))


def test_a_private_authority_is_trusted_once_the_variable_that_the_error_names_is_set(
    connect, proxy, monkeypatch, tmp_path
):
    def over_tls(client):
        with suppress(OSError), tls.wrap_socket(client, server_side=True) as secured:
            answering(418)(secured)

    key, name = new_key(), x509.Name.from_rfc4514_string("CN=office")
    now, day = datetime.now(UTC), timedelta(1)
    unsigned = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    unsigned = unsigned.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    pem = unsigned.sign(key, SHA256()).public_bytes(Encoding.PEM)
    (path := tmp_path / "office.pem").write_bytes(
        pem + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(path)
    tools = connect(StreamableHttpServerInfo(f"https://{proxy(over_tls)}/mcp"))
    with pytest.raises(MCPConnectionError, match=r"its certificate is not trusted .* SSL_CERT_FILE"):
        tools.warm_up()
    monkeypatch.setenv("SSL_CERT_FILE", str(path))
    with pytest.raises(MCPConnectionError, match="it answered HTTP 418"):
        tools.warm_up()


def test_a_stdio_server_inherits_the_private_authority_and_gets_a_proxy_when_told(connect, mirror, monkeypatch):
    def variables(**options):
        return set(json.loads(connect(StdioServerInfo(**mirror(), **options))["seen"].invoke())["env"])

    authority = {"NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"}
    for name in (*authority, "HTTPS_PROXY"):
        monkeypatch.setenv(name, "of-the-office")
    assert variables() & {*authority, "HTTPS_PROXY"} == authority
    assert "HTTPS_PROXY" in variables(env={"HTTPS_PROXY": "${HTTPS_PROXY}"})


def test_a_connection_that_closes_as_it_opens_is_a_connection_error_under_uvloop(monkeypatch):
    uvloop, connect = pytest.importorskip("uvloop"), anyio.connect_tcp

    async def connect_and_lose(*arguments, **options):
        stream = await connect(*arguments, **options)
        await stream.aclose()
        return stream

    monkeypatch.setattr(anyio, "connect_tcp", connect_and_lose)

    async def send(port):
        async with new_http_client() as client:
            await client.post(f"http://127.0.0.1:{port}/")

    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(httpx2.ConnectError, match="as it opened"):
        uvloop.run(send(listener.getsockname()[1]))
