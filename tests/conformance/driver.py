"""The client that the conformance suite runs: `driver.py URL`, with the scenario's settings in the environment.

It reads from the scenario's name only how to sign in, and uses everything that the server offers. Where the suite
asks for a schema to be sent back, it sends the one that it was given.
"""

import json
import os
import sys
import tempfile
import urllib.request
import webbrowser
from urllib.parse import urljoin, urlsplit

import httpx2
from mcp.client.oauth import InMemoryOAuthStore, OAuthApp, RegisteredClient, ServerSettings, jwt_bearer

from mcpbridge import (
    BrowserOAuth,
    ClientCredentials,
    MCPToolset,
    StreamableHttpServerInfo,
    ToolInvocationError,
)

CLIENT_METADATA_URL = "https://conformance-test.local/client-metadata.json"  # only ever sent as a client ID
SAMPLES = {"string": "text", "number": 2, "integer": 3, "boolean": True, "object": {}, "array": []}


class ConsentingBrowser(webbrowser.BaseBrowser):
    """The suite's authorization servers show no page: they redirect straight back."""

    def open(self, url, new=0, autoraise=True):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=20).close()
        return True


def issuer_of(url):
    """A program is told its issuer with its client ID. The suite leaves that out, so look it up as its owner would."""
    metadata = urljoin(url, f"/.well-known/oauth-protected-resource{urlsplit(url).path}")
    return httpx2.get(metadata, trust_env=False).json()["authorization_servers"][0]


def jwt_bearer_grant(url, given):
    """We have no class for this grant. `auth=` takes the SDK's."""
    issuer = issuer_of(url)

    async def assertion(context):
        if "valid_jwt" in given:
            return given["valid_jwt"]
        exchange = {
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "requested_token_type": "urn:ietf:params:oauth:token-type:id-jag",
            "subject_token_type": "urn:ietf:params:oauth:token-type:id_token",
            "subject_token": given["idp_id_token"],
            "client_id": given["idp_client_id"],
            "audience": issuer,
            "resource": url,
        }
        async with httpx2.AsyncClient(trust_env=False) as http:
            return (await http.post(given["idp_token_endpoint"], data=exchange)).json()["access_token"]

    client = RegisteredClient(issuer=issuer, client_id=given["client_id"], client_secret=given.get("client_secret"))
    settings = ServerSettings(client=client, grant=jwt_bearer(assertion), scopes=[])
    return OAuthApp("driver", store=InMemoryOAuthStore(), server_settings={url: settings}).auth(url, user_id="driver")


def authorization(scenario, url, given):
    if not scenario.startswith("auth/"):
        return None
    if scenario in ("auth/wif-jwt-bearer", "auth/enterprise-managed-authorization"):
        return jwt_bearer_grant(url, given)
    registered = {key: given[key] for key in ("client_id", "client_secret", "issuer") if key in given}
    if "client-credentials" not in scenario:
        return BrowserOAuth(client_metadata_url=CLIENT_METADATA_URL, **registered)
    key = {"private_key": given.get("private_key_pem"), "algorithm": given.get("signing_algorithm", "RS256")}
    return ClientCredentials(issuer=issuer_of(url), **registered, **key)


def sample_arguments(tool):
    properties = tool.parameters.get("properties", {})
    return {name: SAMPLES.get(properties[name].get("type"), "text") for name in tool.parameters.get("required", ())}


def calls_for(toolset):
    if "json_schema_echo" in toolset:
        return [{"name": "json_schema_echo", "arguments": {"schema": toolset["json_schema_2020_12_tool"].parameters}}]
    return [{"name": each.name, "arguments": sample_arguments(each)} for each in toolset]


def accept(question):
    schema = question.params["requestedSchema"]
    wanted = {name: field for name, field in schema["properties"].items() if "default" not in field}
    return {name: SAMPLES[field["type"]] for name, field in wanted.items()}


def main(url):
    scenario = os.environ["MCP_CONFORMANCE_SCENARIO"]
    given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    webbrowser.register("consenting", None, ConsentingBrowser(), preferred=True)
    toolset = MCPToolset(
        StreamableHttpServerInfo(url, auth=authorization(scenario, url, given)),
        protocol="legacy" if os.environ.get("MCP_CONFORMANCE_PROTOCOL_VERSION", "2026") < "2026" else "auto",
        elicitation_callback=accept,
        sampling_callback=lambda question: "text",
        roots_callback=list,
    )
    with toolset:
        for call in given.get("toolCalls") or calls_for(toolset):
            try:
                print(call["name"], "gave:", toolset[call["name"]].invoke(**call["arguments"]))
            except ToolInvocationError as error:
                print(call["name"], "failed:", error)
        for resource in toolset.resources:
            resource.read()
        for prompt in toolset.prompts:
            prompt.get()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["MCPBRIDGE_DATA_DIR"]:
        main(sys.argv[1])
