"""The client that the conformance suite runs: `driver.py URL`, with the scenario's settings in the environment.

It reads from the scenario's name only how to sign in, and uses everything that the server offers.
"""

import json
import os
import sys
import tempfile
import urllib.request
import webbrowser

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


def authorization(scenario, given):
    registered = {key: given[key] for key in ("client_id", "client_secret", "issuer") if key in given}
    if "client-credentials" not in scenario:
        return BrowserOAuth(client_metadata_url=CLIENT_METADATA_URL, **registered)
    key = {"private_key": given.get("private_key_pem"), "algorithm": given.get("signing_algorithm", "RS256")}
    return ClientCredentials(**registered, **key)


def sample_arguments(tool):
    properties = tool.parameters.get("properties", {})
    return {name: SAMPLES.get(properties[name].get("type"), "text") for name in tool.parameters.get("required", ())}


def accept(question):
    schema = question.params["requestedSchema"]
    wanted = {name: field for name, field in schema["properties"].items() if "default" not in field}
    return {name: SAMPLES[field["type"]] for name, field in wanted.items()}


def main(url):
    scenario = os.environ["MCP_CONFORMANCE_SCENARIO"]
    given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    webbrowser.register("consenting", None, ConsentingBrowser(), preferred=True)
    toolset = MCPToolset(
        StreamableHttpServerInfo(url, auth=authorization(scenario, given) if scenario.startswith("auth/") else None),
        protocol="legacy" if os.environ.get("MCP_CONFORMANCE_PROTOCOL_VERSION", "2026") < "2026" else "auto",
        elicitation_callback=accept,
        sampling_callback=lambda question: "text",
        roots_callback=list,
    )
    with toolset:
        calls = given.get("toolCalls") or [{"name": each.name, "arguments": sample_arguments(each)} for each in toolset]
        for call in calls:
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
