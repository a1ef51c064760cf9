"""Descriptors as format 1 stored them. The frozen configs, lock file and login are opened beside their own code."""

import json
import re
import sys

import pytest

import mcpbridge
from mcpbridge import BatchPaused, Secret, State, ToolCall, ToolInvoker, from_dict
from tests.samples.v1_embeddings import by_topic
from tests.support.processes import ROOT

FILES = sorted((ROOT / "tests" / "samples").glob("*.descriptors.json"))
SAMPLES = {name: saved for file in FILES for name, saved in json.loads(file.read_text()).items()}
TEXT = json.dumps(SAMPLES)


def opened(name):
    return from_dict(SAMPLES[name], allowed_modules=["tests.samples", "haystack", "mcpbridge.integrations"])


@pytest.mark.parametrize("name", SAMPLES)
def test_a_stored_descriptor_opens_whole(name):
    assert opened(name).to_dict() == SAMPLES[name]


def test_every_public_type_that_can_be_saved_has_a_sample():
    saved = {name for name in mcpbridge.__all__ if hasattr(getattr(mcpbridge, name), "from_dict")}
    never_saved = {"ScopedMiddleware", "CallerView"}  # one is only a base, and the other refuses
    assert saved - set(re.findall(r'"type": "mcpbridge\.(\w+)"', TEXT)) == never_saved


def test_stored_local_tools_still_do_their_work():
    state = State({"gap": "-"})
    (message,) = ToolInvoker([opened("tool")]).invoke([ToolCall("1", "split", {"text": "a-b"})], state)
    assert (message.text, state["all"]) == ("a b", "a b")
    assert opened("component").invoke(text="to be or not") == {"count": 1}
    assert opened("pipeline").invoke(text="one two") == {"total": 4}
    assert [each.name for each in opened("toolset")] == ["split", "double"]
    answers = opened("invoker").invoke([ToolCall("1", "twice", {"count": 2}), ToolCall("2", "other")])
    assert [each.text for each in answers] == ["4", "No other here."]


def test_a_stored_endpoint_still_reaches_its_server(monkeypatch):
    monkeypatch.setenv("PYTHON", sys.executable)
    monkeypatch.setenv("CHECKOUT", str(ROOT))
    with opened("stdio") as tools:
        assert {each.name: each.description for each in tools} == {"s__cut": "Cut.", "s__double": ""}
        assert tools["s__cut"].invoke(text="a,b") == {"words": ["a", "b"]}


def test_stored_options_keep_their_values():
    note, invoker = opened("tool_options"), opened("pausing_invoker")
    assert (note.task, note.rerun, note.icons) == (True, True, [{"src": "https://wiki.example/note.png"}])
    with pytest.raises(BatchPaused):
        invoker.invoke([ToolCall("1", "double", {"count": 2})])
    assert invoker.pause_for_input is True
    assert opened("search_by_function").embeddings is by_topic
    assert opened("without_roots").connection.options.relay_roots is False
    registered, signed = opened("registered_oauth"), opened("signed_credentials")
    assert (registered.client_id, registered.redirect_uri) == ("gateway", "http://127.0.0.1:8765/back")
    assert (registered.assume_pkce_support, registered.allow_insecure_http) == (True, True)
    assert opened("published_oauth").client_metadata_url == "https://gateway.example/client.json"
    assert (signed.private_key, signed.algorithm) == (Secret.from_env_var("BILLING_KEY"), "ES256")
