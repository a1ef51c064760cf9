"""How to take each allowed difference out of two recordings. The list itself is "What differs" in the manual.

Each rule takes out exactly what its row describes, and is named by the row's first cell.
"""

import re

from tests.interop.transparency.recording import PREFIX, meta_of
from tests.support.processes import ROOT

LISTINGS = ("tools/list", "prompts/list", "resources/list", "resources/templates/list")
NAMED = ("client: tools/call", "client: prompts/get")
HOP = "io.modelcontextprotocol/"
INVALID_PARAMS = -32602


def documented():
    """The first cell of each row."""
    page = (ROOT / "docs" / "explanations" / "gateway.md").read_text(encoding="utf-8")
    section = page.partition("\n## What differs\n")[2].partition("\n## ")[0]
    return re.findall(r"^\| (.+?) \|", section, re.MULTILINE)[1:]


def ends(*recordings):
    return [end for each in recordings for end in (each.at_client, each.at_server)]


def results(end, method):
    answers = [request["answer"] for request in end.get(f"client: {method}", ()) if "answer" in request]
    return [answer["result"] for answer in answers if "result" in answer]


def requests(end, *keys):
    return [request for key in keys for request in end.get(key, ())]


def names(direct, relayed):
    end = relayed.at_client
    listed = set()
    for kind in ("tools", "prompts"):
        for listing in results(end, f"{kind}/list"):
            for item in listing[kind]:
                assert item["name"].startswith(PREFIX)
                item["name"] = item["name"].removeprefix(PREFIX)
                listed.add(item["name"])
    named = [each["params"] for each in requests(end, *NAMED)]
    named += [each["params"]["ref"] for each in requests(end, "client: completion/complete")]
    for holder in (*named, *relayed.endings):
        if "name" in holder:
            holder["name"] = holder["name"].removeprefix(PREFIX)
    for name in {each["params"]["name"] for each in requests(end, "client: tools/call")} - listed:
        _unknown_name(name, direct, relayed)


def _unknown_name(name, direct, relayed):
    for call in relayed.at_client["client: tools/call"]:
        if call["params"]["name"] == name:
            assert call["answer"]["error"]["code"] == INVALID_PARAMS
    for end in (direct.at_client, direct.at_server, relayed.at_client):
        end["client: tools/call"] = [each for each in end["client: tools/call"] if each["params"]["name"] != name]
    for each in (direct, relayed):
        each.endings = [ending for ending in each.endings if ending.get("name") != name]


def handshake(direct, relayed):
    (own,), (gateways,) = results(direct.at_client, "initialize"), results(relayed.at_client, "initialize")
    assert gateways["serverInfo"]["name"] == "mcpbridge"
    gateways["serverInfo"] = own["serverInfo"]
    changing = {"listChanged": True}
    always = {"tools": changing, "prompts": changing, "resources": {**changing, "subscribe": True}}
    for feature, flags in {**always, "logging": {}, "completions": {}}.items():
        own["capabilities"][feature] = {**own["capabilities"].get(feature, {}), **flags}


def version(direct, relayed):
    """Since 2026-07-28 each request says what `initialize` said once, and each result what its answer said."""
    end = relayed.at_server
    end.pop("client: server/discover", None)
    if "client: initialize" in end:
        return
    (hello,) = direct.at_server.pop("client: initialize")
    del direct.at_server["client: notifications/initialized"]
    envelope = {
        "protocolVersion": "2026-07-28",
        "clientInfo": hello["params"]["clientInfo"],
        "clientCapabilities": hello["params"]["capabilities"],
        "logLevel": "debug",  # an older client hears all logs until it chooses a level
    }
    for request in requests(end, *NAMED, "client: resources/read", "client: completion/complete"):
        assert {key: meta_of(request).pop(HOP + key) for key in envelope} == envelope
        result = request["answer"].get("result")
        if result is not None:
            assert result.pop("resultType") == "complete"
            del result["_meta"][f"{HOP}serverInfo"]
            _drop_if_empty(result, "_meta")


def ids(direct, relayed):
    for end in ends(direct, relayed):
        for message in requests(end, *end):
            message.pop("id", None)
            if "progressToken" in meta_of(message):
                meta_of(message)["progressToken"] = "a token"
            for progress in message.get("progress", ()):
                del progress["params"]["progressToken"]
            if "cancellation" in message:
                del message["cancellation"]["params"]["requestId"]
    for key, sent in relayed.at_server.items():
        for own, gateways in zip(direct.at_server.get(key, ()), sent, strict=False):
            if key.startswith("client") and "progressToken" in meta_of(gateways).keys() - meta_of(own).keys():
                del meta_of(gateways)["progressToken"]
                _drop_if_empty(gateways["params"], "_meta")
                gateways.pop("progress", None)


def listings(direct, relayed):
    """That a change is announced at all is for a script to check, with `hear`."""
    for each in (direct, relayed):
        for method in (*LISTINGS, "ping"):
            each.at_server.pop(f"client: {method}", None)
        for kind in ("tools", "prompts", "resources"):
            each.at_client.pop(f"server: notifications/{kind}/list_changed", None)


def arguments(direct, relayed):
    for request in requests(direct.at_server, *NAMED):
        request["params"].setdefault("arguments", {})


def tasks(direct, relayed):
    for each in (direct, relayed):
        for hello in results(each.at_client, "initialize"):
            hello["capabilities"].pop("tasks", None)
    for listing in results(direct.at_client, "tools/list"):
        for tool in listing["tools"]:
            if tool.get("execution", {}).get("taskSupport") == "required":
                tool["execution"]["taskSupport"] = "optional"


def _drop_if_empty(holder, key):
    if not holder[key]:
        del holder[key]


RULES = {rule.__name__.title(): rule for rule in (names, handshake, version, ids, listings, arguments, tasks)}
