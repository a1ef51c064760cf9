"""Through the official packages, against a server on loopback that refuses what the real APIs refuse."""

import json
import re
import runpy
from dataclasses import dataclass
from typing import Literal

import pytest
from hypothesis import given, settings, strategies as st
from jsonschema import Draft202012Validator

from mcpbridge import ImageContent, MCPToolset, StdioServerInfo, Tool, ToolInvoker, tool
from mcpbridge.core.schema.reshaping import follow_pointer, map_subschemas
from mcpbridge.integrations.anthropic import AnthropicTools
from mcpbridge.integrations.gemini import GeminiTools
from mcpbridge.integrations.model_api import leave_out
from mcpbridge.integrations.openai import ChatCompletionsTools, ResponsesTools
from mcpbridge.integrations.schemas import portable_schema
from mcpbridge.integrations.strict_schemas import AnthropicBudget, strict_schema
from tests.docs.pages import function_on
from tests.support.calls import returning
from tests.support.images import PNG, PNG_TEXT
from tests.support.loopback import LoopbackServer, QuietHandler
from tests.support.processes import ROOT


def check_function(name, schema, strict=False):
    assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)
    Draft202012Validator.check_schema(schema, format_checker=Draft202012Validator.FORMAT_CHECKER)
    assert schema["type"] == "object" and "properties" in schema
    assert not schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "not"}
    nodes = [schema]
    for node in nodes:
        map_subschemas(node, nodes.append)
        assert node.get("type") != "array" or "items" in node
        assert "$ref" not in node or follow_pointer(schema, node["$ref"]) is not None
        if strict:
            assert node.keys() & {"type", "anyOf", "$ref"} and not node.keys() & {"allOf", "oneOf", "not", "default"}
            if node.get("type") == "object":
                assert node["additionalProperties"] is False and node["required"] == list(node["properties"])


def check_anthropic_strict(schemas):
    nodes = list(schemas)
    for node in nodes:
        map_subschemas(node, nodes.append)
        assert node.keys() & {"type", "anyOf"}
        assert not node.keys() & {"$ref", "oneOf", "minimum", "maximum", "minLength", "maxItems", "pattern"}
        assert node.get("type") != "object" or node["additionalProperties"] is False
    assert len(schemas) <= 20
    assert sum(len(node.get("properties", {}).keys() - set(node.get("required", ()))) for node in nodes) <= 24
    assert sum("anyOf" in node or isinstance(node["type"], list) for node in nodes) <= 16


def answer(path, body, script):
    check_anthropic_strict(
        [each["input_schema"] for each in body["tools"] if each.keys() >= {"strict", "input_schema"}]
    )
    for each in body["tools"]:
        each = each.get("function", each)
        is_strict_openai = "parameters" in each and each.get("strict")
        check_function(each["name"], each.get("parameters") or each["input_schema"], is_strict_openai)
        assert all(
            re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", key) for key in each.get("input_schema", {}).get("properties", ())
        )
    calls = [(str(index), *each) for index, each in enumerate(script)]
    if path.endswith("/messages"):
        results = [block for message in body["messages"][2:] for block in message["content"]]
        assert all(
            part["text"].strip() if "text" in part else not each["is_error"]
            for each in results
            for part in each["content"]
        )
        return {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in calls],
        }
    if path.endswith("/responses"):
        return {
            "output": [
                {"type": "function_call", "call_id": i, "name": n, "arguments": json.dumps(a)} for i, n, a in calls
            ]
        }
    assert all(isinstance(each["content"], str) for each in body["messages"] if each["role"] == "tool")
    functions = [
        {"id": i, "type": "function", "function": {"name": n, "arguments": json.dumps(a)}} for i, n, a in calls
    ]
    return {"choices": [{"message": {"role": "assistant", "tool_calls": functions}}]}


class Handler(QuietHandler):
    def do_POST(self):
        self.server.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            status, reply = 200, answer(self.path, self.server.body, self.server.script)
        except Exception as error:
            status, reply = 400, {"error": {"message": repr(error)}}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


@pytest.fixture
def server():
    with LoopbackServer(Handler) as server:
        server.options = {"base_url": server.url, "api_key": "none", "max_retries": 0}
        yield server


@dataclass
class Leg:
    to: str
    seats: int = 2
    note: str | None = "none given"


@tool
def book(legs: list[Leg], cabin: Literal["a", "b"] = "a") -> str:
    return f"{legs[0].seats} {legs[0].note} {cabin}"


UNION = {"oneOf": [{"properties": {key: {"type": "array"}}, "required": [key]} for key in ("ids[]", "names")]}
TOOLS = [
    book,
    Tool("my.find/v1", "", UNION, lambda **given: ",".join(given)),
    returning([ImageContent(PNG, "image/png"), ImageContent(b"<svg>", "image/svg+xml")], "draw"),
    returning("", "quiet"),
]
ASK = {"role": "user", "content": "Go."}


def script(name, parameter):
    return [(name, {parameter: [1]}), (name, {parameter: [], "names": []}), ("draw", {}), ("quiet", {})]


def test_chat_completions_in_strict_mode(server):
    import openai

    api = ChatCompletionsTools(TOOLS, strict=True)
    tools = api.definitions()
    assert [each["function"]["strict"] for each in tools] == [True, False, True, True]
    filled = {"legs": [{"to": "x", "seats": None, "note": None}], "cabin": None}
    Draft202012Validator(tools[0]["function"]["parameters"]).validate(filled)
    server.script = [*script(tools[1]["function"]["name"], "ids[]"), ("book", filled)]
    with openai.OpenAI(**server.options) as client:
        with pytest.raises(openai.BadRequestError):
            client.chat.completions.create(model="m", messages=[ASK], tools=[{"function": TOOLS[1].tool_spec}])
        reply = client.chat.completions.create(model="m", messages=[ASK], tools=tools)
        results = api.messages(ToolInvoker(TOOLS).invoke(api.calls(reply)))
        client.chat.completions.create(model="m", messages=[ASK, reply.choices[0].message, *results], tools=tools)
    texts = [each["content"] for each in server.body["messages"][2:]]
    assert texts.pop(1).startswith("Error:\nInvalid arguments")
    assert texts == ["ids[]", "[image: image/png]\n[image: image/svg+xml]", "(no output)", "2 None a"]


def test_responses(server):
    import openai

    api = ResponsesTools(ToolInvoker(TOOLS))
    server.script = script(api.definitions()[1]["name"], "ids[]")
    with openai.OpenAI(**server.options) as client:
        reply = client.responses.create(model="m", input=[ASK], tools=api.definitions())
        results = api.messages(ToolInvoker(TOOLS).invoke(api.calls(reply)))
        client.responses.create(model="m", input=[ASK, *reply.output, *results], tools=api.definitions())
    assert server.body["input"][5] == {"type": "function_call_output", "call_id": "0", "output": "ids[]"}
    assert server.body["input"][7]["output"][0] == {
        "type": "input_image",
        "image_url": f"data:image/png;base64,{PNG_TEXT}",
    }


def test_anthropic_messages(server):
    import anthropic

    api = AnthropicTools(TOOLS)
    tools = api.definitions()
    server.script = script(tools[1]["name"], next(iter(tools[1]["input_schema"]["properties"])))
    with anthropic.Anthropic(**server.options) as client:
        reply = client.messages.create(model="m", max_tokens=9, messages=[ASK], tools=tools)
        results = api.messages(ToolInvoker(TOOLS).invoke(api.calls(reply)))
        history = [ASK, {"role": "assistant", "content": reply.content}, *results]
        client.messages.create(model="m", max_tokens=9, messages=history, tools=tools)
    blocks = server.body["messages"][2]["content"]
    assert [block["is_error"] for block in blocks] == [False, True, False, False]
    assert blocks[0]["content"][0]["text"] == "ids[]"
    assert [part["type"] for part in blocks[2]["content"]] == ["image", "text"]


def taking(name, properties, required=(), **more):
    schema = {"type": "object", "properties": properties, "required": list(required), **more}
    return Tool(name, "", schema, lambda **given: json.dumps(given))


def sent_to_anthropic(server, tools):
    import anthropic

    server.script = []
    with anthropic.Anthropic(**server.options) as client:
        definitions = AnthropicTools(tools, strict=True).definitions()
        client.messages.create(model="m", max_tokens=9, messages=[ASK], tools=definitions)
    return server.body["tools"]


def test_anthropics_strict_mode_keeps_optional_parameters_and_tells_the_bounds(server):
    tree = {"$defs": {"node": {"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}}}}}
    tools = [
        *TOOLS[:2],
        taking("count", {"n": {"$ref": "#/$defs/n"}}, **{"$defs": {"n": {"type": "integer", "minimum": 1}}}),
        taking("walk", {"root": {"$ref": "#/$defs/node"}}, **tree),
        taking("pick", {"pair": {"type": "array", "items": {"type": "integer"}, "enum": [[1, 2]]}}),
    ]
    sent = sent_to_anthropic(server, tools)
    assert [each.get("strict") for each in sent] == [True, None, True, None, None]
    assert sent[2]["input_schema"] == {
        "type": "object",
        "properties": {"n": {"type": "integer", "description": "(minimum: 1)"}},
        "required": [],
        "additionalProperties": False,
    }
    Draft202012Validator(sent[0]["input_schema"]).validate({"legs": [{"to": "x"}]})


@pytest.mark.parametrize(
    ("properties", "required", "strict"),
    [
        ({}, [], 20),
        ({name: {"type": "string"} for name in "abcde"}, [], 4),
        ({name: {"type": ["string", "null"]} for name in "abc"}, "abc", 5),
    ],
)
def test_tools_past_anthropics_limits_for_a_request_are_sent_as_not_strict(server, properties, required, strict):
    sent = sent_to_anthropic(server, [taking(f"t{n}", properties, required) for n in range(25)])
    assert [each.get("strict", False) for each in sent] == [True] * strict + [False] * (25 - strict)


@pytest.mark.parametrize("adapter", [ChatCompletionsTools, ResponsesTools, AnthropicTools, GeminiTools])
def test_one_odd_tool_never_costs_the_rest(adapter, mirror, caplog):
    odd = {
        "letters": {"properties": {"a": {"type": "string", "pattern": r"^\p{L}+$"}}},
        "broken": {"properties": {"a": {"type": 7}}},
        "a.b": {},
        "a_b_2e7336dc": {},
    }
    tools = [{"name": name, "description": "\ud800", "inputSchema": {"type": "object", **odd[name]}} for name in odd]
    leave_out.cache_clear()
    with MCPToolset(StdioServerInfo(**mirror(tools=tools))) as toolset:
        sent = json.dumps(adapter(toolset).definitions(), ensure_ascii=False).encode()
        adapter(toolset).definitions()
    assert b'"seen"' in sent and sent.count(b'"a_b_2e7336dc"') == 1
    assert b'"letters"' in sent and b'"pattern"' not in sent and b"(pattern: ^" in sent
    assert caplog.text.count("'a.b' is not offered to the model") == 1


def test_gemini_as_plain_json_with_and_without_ids():
    api = GeminiTools([book, returning({"$ref": "#/a"}, "schema")])
    requests = [{"name": "book", "args": {"legs": [{"to": "x"}]}}, {"name": "schema", "id": "7"}, {"name": "book"}]
    reply = {"candidates": [{"content": {"parts": [{"text": "So."}, *({"functionCall": each} for each in requests)]}}]}
    [content] = api.messages(ToolInvoker([book, returning({"$ref": "#/a"}, "schema")]).invoke(api.calls(reply)))
    booked, schema, failed = (part["function_response"] for part in content["parts"])
    assert booked == {"name": "book", "response": {"output": "2 none given a"}}
    assert schema == {"name": "schema", "id": "7", "response": {"output": '{"$ref":"#/a"}'}}
    assert "Invalid arguments" in failed["response"]["error"]
    assert api.calls({"candidates": [{"finishReason": "SAFETY"}]}) == api.messages([]) == GeminiTools([]).definitions()


def test_too_many_tools_for_chat_completions_names_the_fix():
    with pytest.raises(ValueError, match="SearchableToolset"):
        ChatCompletionsTools([returning(1, f"t{n}") for n in range(129)]).definitions()


LEAVES = st.sampled_from(
    [
        *({"type": name} for name in ("string", "integer", "array", "object", ["array", "null"])),
        *({"$ref": to} for to in ("#", "#/definitions/a", "#/properties/a", "#/nothing", "other.json")),
        {},
        {"enum": [1, "a"]},
        {"type": "string", "pattern": "(?<"},
        {"type": "array", "items": [{"type": "string"}]},
    ]
)
SCHEMAS = st.recursive(
    LEAVES,
    lambda inner: st.one_of(
        st.builds(
            lambda key, parts: {key: parts},
            st.sampled_from(["anyOf", "oneOf", "allOf"]),
            st.lists(inner, min_size=1, max_size=3),
        ),
        st.builds(lambda parts: {"type": "object", "properties": parts}, st.dictionaries(st.sampled_from("ab"), inner)),
        st.builds(lambda items: {"type": "array", "items": items}, inner),
    ),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=80)
@given(SCHEMAS, SCHEMAS)
def test_any_schema_is_shaped_into_one_that_the_apis_take(root, defined):
    schema = Tool("t", "", {**root, "type": "object", "definitions": {"a": defined}}, dict).parameters
    before = json.dumps(schema)
    check_function("t", portable := portable_schema(schema))
    if strict := strict_schema(portable):
        check_function("t", strict, strict=True)
    if strict := AnthropicBudget().strict_schema(portable):
        check_function("t", strict)
        check_anthropic_strict([strict])
    assert json.dumps(schema) == before


def test_old_dialects_are_brought_up_to_date():
    old = {"properties": {"n": {"minimum": 0, "exclusiveMinimum": True}, "p": {"type": "array", "items": [{}]}}}
    assert portable_schema(old)["properties"] == {
        "n": {"exclusiveMinimum": 0},
        "p": {"type": "array", "prefixItems": [{}], "items": {}},
    }


def test_branches_that_share_a_base_are_read_once():
    levels = {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"} for _ in range(100)]} for n in range(5)}
    base = {"properties": {"id": {"type": "string"}}, "required": ["id"]}
    assert portable_schema({"$ref": "#/$defs/0", "$defs": {**levels, "5": base}}) == {"type": "object", **base}


def test_the_example_asks_a_real_client_when_a_key_is_set(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    monkeypatch.setenv("OPENAI_BASE_URL", server.options["base_url"])
    server.script = [("book", {"legs": []})]
    api = ChatCompletionsTools([book])
    reply = runpy.run_path(str(ROOT / "examples" / "agent_loop.py"))["real_model"]([ASK], api.definitions())
    assert [each.name for each in api.calls(reply)] == ["book"]
    reply = function_on("tutorials/agent.md", "ask_openai")([ASK], api.definitions())
    assert [each.name for each in api.calls(reply)] == ["book"]


def test_the_guides_loop_for_anthropic(server):
    import anthropic

    server.script = iter([("book", {"legs": [{"to": "x"}]})])  # only the first reply has a call
    with anthropic.Anthropic(**server.options) as client:
        function_on("guides/model-apis.md", "answer")(client, "m", [book], "Go.")
    assert server.body["messages"][-1]["content"][0]["content"][0]["text"] == "2 none given a"
