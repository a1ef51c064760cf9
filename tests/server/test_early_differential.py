"""What is answered before the SDK has loaded is what the SDK would have answered."""

import asyncio
import copy
import json
import random

import pytest
from mcp.server.runner import serve_dual_era_loop
from mcp_types.methods import validate_server_result

from mcpbridge import ToolServer, load_toolset
from mcpbridge.core.callers import Audience
from mcpbridge.protocol import sdk
from mcpbridge.protocol.memory import MemoryLink
from mcpbridge.server.audience import StdioAudience
from mcpbridge.server.discovery.handshake import Handshake
from mcpbridge.server.discovery.listings import LIST_METHODS
from mcpbridge.server.early.answers import EarlyAnswers, NeedsSDK
from mcpbridge.server.early.checks import is_plain_listing
from mcpbridge.server.state.connection import Connection
from tests.support import workshop
from tests.support.wire import envelope

VERSIONS = [*sdk.HANDSHAKE_PROTOCOL_VERSIONS, *sdk.MODERN_PROTOCOL_VERSIONS]
ICONS = [{"src": "https://example.com/a.png", "mimeType": "image/png", "sizes": ["48x48"], "theme": "dark"}]
DESCRIBED = {"name": "n", "title": "T", "description": "D", "icons": ICONS}
CLIENT = {**DESCRIBED, "version": "1", "websiteUrl": "https://example.com"}
CAPABILITIES = {
    "roots": {"listChanged": True},
    "sampling": {"context": {}, "tools": {}},
    "elicitation": {"form": {}, "url": {}},
    "experimental": {"x": {"y": 1}},
    "extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html"]}},
    "tasks": {"list": {}, "cancel": {}, "requests": {"sampling": {"createMessage": {}}, "elicitation": {"create": {}}}},
}
VALUES = [1, -7, 1.0, 2.5, "", "text", "2026-07-28", None, True, [], ["a"], [{}], {}, {"a": 1}]


def opening(version):
    """All that is answered early."""
    if version in sdk.MODERN_PROTOCOL_VERSIONS:
        meta = {**envelope(CAPABILITIES), sdk.CLIENT_INFO_META_KEY: CLIENT, sdk.LOG_LEVEL_META_KEY: "info"}
        asked = [(method, {"_meta": meta}) for method in ("server/discover", *LIST_METHODS)]
    else:
        asked = [
            ("initialize", {"protocolVersion": version, "capabilities": CAPABILITIES, "clientInfo": CLIENT}),
            ("notifications/initialized", {}),
            ("logging/setLevel", {"level": "info"}),
            ("ping", {}),
            *((method, {"cursor": "c", "_meta": {"progressToken": 0}}) for method in LIST_METHODS),
        ]
    messages = [{"jsonrpc": "2.0", "method": method, "params": params} for method, params in asked]
    for number, message in enumerate(messages):
        if not message["method"].startswith("notifications/"):
            message["id"] = number
    return json.loads(json.dumps(messages))


def places(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(inner, dict | list):
            yield from places(inner)


def spoiled(value, dice):
    value = copy.deepcopy(value)
    holder, key = dice.choice(list(places(value)))
    if dice.random() < 0.15:
        del holder[key]
    else:
        holder[key] = copy.deepcopy(dice.choice(VALUES))
    return value


async def answered_early(server, messages):
    """The results, up to the first message that is left to the SDK."""
    results, audience = [], StdioAudience()
    async with server._service(audience) as service:
        await service.start()
        answers = EarlyAnswers(service, audience, Handshake(service, server.name, server.instructions))
        for message in messages:
            try:
                results.append(await answers.result_for(message))
            except NeedsSDK:
                break
    return results


async def answered_by_the_sdk(server, messages, *, own_handshake=False):
    """Our handlers on the SDK's dispatcher. With `own_handshake`, the SDK also makes the handshake's result."""
    lines, results = asyncio.Queue(), []
    link = MemoryLink(lines.put_nowait, {}, lambda: None)
    async with server._serving(Audience()) as handlers:
        await handlers.service.start()
        if own_handshake:
            handlers.middleware.remove(handlers._on_handshake)
        serving = asyncio.create_task(
            link.run_sdk_server(lambda *streams: serve_dual_era_loop(handlers, *streams, lifespan_state=Connection()))
        )
        for message in messages:
            link.unread.put_nowait(json.dumps(message).encode())
            reply = json.loads(await lines.get()) if "id" in message else {"result": None}
            results.append(reply.get("result", reply))
        link.unread.put_nowait(None)
        await serving
    return results


@pytest.mark.parametrize("version", [*VERSIONS, "1999-01-01"])
def test_the_handshake_and_listings_are_the_same(version):
    server, messages = ToolServer(load_toolset(workshop), name="shop", instructions="Mind."), opening(version)
    early = asyncio.run(answered_early(server, messages))
    assert early == asyncio.run(answered_by_the_sdk(server, messages))
    assert early[0]["instructions"] == "Mind." and early[-1]["resourceTemplates"]


@pytest.mark.parametrize("version", [*VERSIONS, "1999-01-01"])
def test_the_handshake_is_the_sdks_own_but_for_tasks(version):
    messages = opening(version)[:1]
    ours, theirs = (
        asyncio.run(answered_early(ToolServer([]), messages))[0],
        asyncio.run(answered_by_the_sdk(ToolServer([]), messages, own_handshake=True))[0],
    )
    for result in (ours, theirs):
        result["capabilities"].pop("tasks", None)
        result["capabilities"].pop("extensions", None)
    assert ours == theirs


@pytest.mark.parametrize("version", ["2025-11-25", "2026-07-28"])
def test_a_spoiled_opening_is_answered_alike_or_left_to_the_sdk(version):
    async def compare():
        dice, lengths = random.Random(version), set()
        for _ in range(150):
            messages = opening(version)[:5]
            index = dice.choice([0, dice.randrange(5)])
            messages[index] = spoiled(messages[index], dice)
            early = await answered_early(server, messages[: index + 1])
            lengths.add(len(early) - index)
            if len(early) > index:
                assert early == await answered_by_the_sdk(server, messages[: index + 1]), messages[index]
        return lengths

    server = ToolServer([workshop.add])
    assert asyncio.run(compare()) == {0, 1}


@pytest.mark.parametrize(("method", "key"), LIST_METHODS.items())
def test_no_listing_passes_that_the_sdks_models_refuse(method, key):
    schema = {"$schema": "s", "type": "object", "properties": {"a": {}}, "required": ["a"]}
    hints = dict.fromkeys(("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"), True)
    annotations = {"audience": ["user"], "priority": 0.5, "lastModified": "2026-01-01T00:00:00Z"}
    fields = {
        "tools": {
            **{"inputSchema": schema, "outputSchema": schema, "annotations": {**hints, "title": "T"}},
            "execution": {"taskSupport": "optional"},
        },
        "prompts": {"arguments": [{"name": "a", "title": "T", "description": "D", "required": True}]},
        "resources": {"uri": "a://b", "mimeType": "a/b", "size": 1, "annotations": annotations},
        "resourceTemplates": {"uriTemplate": "a://{b}", "mimeType": "a/b", "annotations": annotations},
    }
    item, dice = json.loads(json.dumps({**DESCRIBED, "_meta": {}, **fields[key]})), random.Random(method)
    passed = [listing for _ in range(1000) if is_plain_listing(listing := {key: [spoiled(item, dice)]})]
    assert is_plain_listing({key: [item]}) and 0 < len(passed) < 1000
    for listing in passed:
        for version in VERSIONS[-2:]:
            validate_server_result(
                method, version, {"resultType": "complete", "ttlMs": 0, "cacheScope": "private", **listing}
            )
