"""Uses each kind of credential against a server that repeats it, and prints all that could be seen, as JSON.

It is a program of its own, since a tracer provider cannot be taken away again.
"""

import io
import json
import logging
import os
import traceback
import webbrowser
from contextlib import contextmanager

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from mcpbridge import (
    BrowserOAuth,
    ClientCredentials,
    JWTAuth,
    MCPBridgeError,
    MCPToolset,
    StreamableHttpServerInfo,
    TokenAuth,
)
from tests.support.issuer import CLIENT_SECRET, Issuer
from tests.support.loopback import LoopbackServer, QuietHandler
from tests.support.serving import serving
from tests.support.wire import HTTP, post

WAYS_TO_FAIL = ("result", "error", "status")


class Telltale(QuietHandler):
    """An old server whose every failure quotes the request's credentials."""

    def do_GET(self):
        if "oauth-protected-resource" in self.path:
            self.reply(200, {"resource": self.server.url, "authorization_servers": [self.server.issuer.url]})
        else:
            self.reply(405, {})

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        method, params = message["method"], message.get("params", {})
        if "Authorization" not in self.headers:
            self.reply(401, {})
            return
        self.server.secrets.add(self.headers["Authorization"].split()[-1])
        quote = f"not for {self.headers['Authorization']}, {self.headers['X-Api-Key']}, {self.path}"
        if "id" not in message:
            self.reply(202, {})
            return
        status, answer = 200, {"error": {"code": -32603, "message": quote}}
        if method == "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "telltale", "version": "1"}}
            answer = {"result": {"protocolVersion": "2025-11-25", **about}}
        elif method == "tools/list":
            answer = {"result": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in WAYS_TO_FAIL]}}
        elif params.get("name") == "result":
            answer = {"result": {"isError": True, "content": [{"type": "text", "text": quote}]}}
        elif params.get("name") == "status":
            status = 500
        self.reply(status, {"jsonrpc": "2.0", "id": message["id"], **answer})

    def reply(self, status, document):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("WWW-Authenticate", "Bearer")
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())


@contextmanager
def telltale(issuer, secrets):
    with LoopbackServer(Telltale, "/mcp") as server:
        server.issuer, server.secrets = issuer, secrets
        yield server.url


def use_credentials(seen, secrets):
    with Issuer() as issuer, telltale(issuer, secrets) as url:
        robot = {"issuer": issuer.url, "client_id": "robot"}
        endpoints = {
            "plain": StreamableHttpServerInfo(
                f"{url}?api_key=marker-query", token="marker-token", headers={"X-Api-Key": "marker-header"}
            ),
            "robot": StreamableHttpServerInfo(url, auth=ClientCredentials(**robot, client_secret=CLIENT_SECRET)),
            "user": StreamableHttpServerInfo(url, auth=BrowserOAuth()),
            "refused": StreamableHttpServerInfo(url, auth=ClientCredentials(**robot, client_secret="marker-wrong")),
        }
        toolsets = [MCPToolset(each, name=name, prefix=name) for name, each in endpoints.items()]
        for toolset in toolsets:
            seen["reprs"] += [repr(toolset), repr(toolset.server_info.auth)]
            for way in WAYS_TO_FAIL:
                try:
                    toolset[f"{toolset.name}__{way}"].invoke()
                except MCPBridgeError as error:
                    seen["errors"].append(repr(error) + "".join(traceback.format_exception(error)))
        secrets.update(issuer.refresh_tokens)

        os.environ["TOKEN"] = "marker-caller"
        auth_providers = [TokenAuth("TOKEN"), JWTAuth(issuer.url, "urn:tools")]
        tokens = ["marker-caller", "marker-stranger", issuer.token("urn:tools"), issuer.token("urn:other")]
        secrets.update(tokens)
        with serving(toolsets[:3], auth=auth_providers) as base:
            seen["reprs"] += map(repr, auth_providers)
            for headers in ({"Authorization": f"Bearer {token}"} for token in tokens):
                for name in (f"{toolset.name}__{way}" for toolset in toolsets[:3] for way in WAYS_TO_FAIL):
                    answer = post(f"{base}/mcp", "tools/call", {"name": name}, headers)
                    seen["answers"].append(f"{answer.headers} {answer.text}")
                seen["health"].append(HTTP.get(f"{base}/health", headers=headers).text)


def main():
    provider, exporter, log = TracerProvider(), InMemorySpanExporter(), io.StringIO()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    logging.basicConfig(level=logging.DEBUG, stream=log)
    webbrowser.open = lambda address: HTTP.get(address, follow_redirects=True)
    seen, secrets = {"reprs": [], "errors": [], "answers": [], "health": []}, {"marker-", CLIENT_SECRET}
    use_credentials(seen, secrets)
    seen["logs"] = log.getvalue().splitlines()
    seen["traces"] = [span.to_json(indent=None) for span in exporter.get_finished_spans()]
    print(json.dumps({"seen": seen, "secrets": list(secrets)}))


if __name__ == "__main__":
    main()
