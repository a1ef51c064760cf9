import asyncio
import sqlite3
import threading
from collections import deque
from contextlib import closing
from datetime import date
from types import MappingProxyType
from unittest.mock import patch

import pytest

from mcpbridge import (
    AudioContent,
    EmbeddedResource,
    ImageContent,
    PromptMessage,
    ResourceContents,
    ResourceLink,
    Secret,
    State,
    TextContent,
    Tool,
    ToolArgumentError,
    ToolInvocationError,
    ToolResult,
    prompt,
    resource,
    tool,
)
from mcpbridge.protocol import wire
from tests.support.calls import call, returning


async def later():
    return "async"


@pytest.mark.parametrize(
    "options",
    [
        {"function": None},
        {"function": later},
        {"async_function": len},
        {"parameters": {"type": "thing"}},
        {"parameters": {"default": float("nan")}},
        {"annotations": {"a": object()}},
        {"outputs_to_string": {"source": 1}},
        {"outputs_to_string": {"a": {"raw_result": True}}},
        {"outputs_to_string": {"handler": later}},
        {"outputs_to_state": {"a": "b"}},
        {"outputs_to_state": {"a": {"source": "b"}}, "output_schema": {"type": "object", "properties": {"c": {}}}},
        {"inputs_from_state": {"a": "missing"}},
    ],
)
def test_mistakes_are_caught_at_construction(options):
    with pytest.raises(ValueError, match="Tool 't'"):
        Tool(**{"name": "t", "description": "", "parameters": {}, "function": lambda x: x, **options})


def test_failures_are_invocation_errors_with_their_cause():
    with pytest.raises(ToolInvocationError) as failed:
        Tool("t", "", {}, lambda: 1 / 0).invoke()
    assert isinstance(failed.value.__cause__, ZeroDivisionError)
    with pytest.raises(ToolInvocationError, match="invoke_async"):
        tool(later).invoke()


def test_invoke_async_runs_a_sync_function_on_a_thread():
    assert asyncio.run(Tool("t", "", {}, lambda: threading.get_ident()).invoke_async()) != threading.get_ident()
    assert asyncio.run(tool(later).invoke_async()) == "async"


def test_a_result_is_lossless_and_invoke_is_its_plain_view():
    result = ToolResult([TextContent("a")], {"n": 1}, meta={"m": 1})
    assert asyncio.run(returning(result).call_async({})) == result
    assert returning(result).invoke() == {"n": 1}
    with pytest.raises(ToolInvocationError, match="no luck"):
        returning(ToolResult("no luck", is_error=True)).invoke()


def test_outputs_to_string_in_each_form():
    blocks = [
        TextContent("a"),
        ImageContent(b"1", "image/png"),
        AudioContent(b"1", "audio/wav"),
        ResourceLink("a://b", "b"),
    ]
    blocks.append(EmbeddedResource(ResourceContents("a://b", text="c")))

    def shaped(mapping):
        return call(returning({"n": [1, 2], "blocks": blocks}, outputs_to_string=mapping))

    assert shaped({"source": "n", "handler": sum}).text == "3"
    assert shaped({"all": {"source": "n"}, "count": {"source": "n", "handler": len}}).text == '{"all":[1,2],"count":2}'
    assert shaped({"source": "blocks", "raw_result": True}).content == blocks
    assert "has no 'x'" in shaped({"source": "x"}).text


def test_state_fills_a_hidden_parameter_and_takes_outputs():
    writes = {"documents": {"source": "docs", "handler": lambda old, new: old + new}, "whole": {}}

    @tool(inputs_from_state={"repository": "repo"}, outputs_to_state=writes)
    def search(repo: str) -> dict:
        return {"docs": [repo]}

    state = State({"repository": "real", "documents": ["old"]})
    call(search, {"repo": "forged"}, state)
    assert (state["documents"], state["whole"]) == (["old", "real"], {"docs": ["real"]})
    assert search.parameters["properties"] == {} and "State has no 'repository'" in call(search, {"repo": "x"}).text


def test_a_copy_of_state_shares_only_what_cannot_be_copied():
    state = State({"a": {"lock": threading.Lock(), "items": []}})
    state.copy()["a"]["items"].append(1)
    assert state["a"]["items"] == [] and state.copy()["a"]["lock"] is state["a"]["lock"]


def test_values_that_json_cannot_hold_are_converted_or_refused():
    odd = {"nan": float("nan"), "bytes": b"\xff", "text": "\ud800", "day": date(2020, 1, 2), "set": {1}}
    assert call(returning(odd)).structured == {
        "nan": None,
        "bytes": "_w==",
        "text": "?",
        "day": "2020-01-02",
        "set": [1],
    }
    loop = []
    loop.append(loop)
    assert "result cannot be used" in call(returning(loop)).text


def test_a_resource_reads_text_bytes_and_json_and_completes():
    @resource("notes://{n}", completions={"n": ["1", "12", "2"]})
    def note(n: int):
        return ["text", b"a", {"a": 1}][n]

    read = [note.read(f"notes://{n}", {"n": str(n)})[0] for n in range(3)]
    assert [each.text or each.blob for each in read] == ["text", "YQ==", '{"a":1}']
    assert note.complete("n", "1")["values"] == ["1", "12"]
    with pytest.raises(ValueError, match="both in the URI"):
        resource("notes://{other}")(note.function)


def test_a_prompt_converts_its_text_arguments():
    @prompt
    def total(numbers: list[int]):
        return [f"Sum: {sum(numbers)}", PromptMessage("Right.", "assistant")]

    assert total.get({"numbers": "[1, 2]"}).messages == [PromptMessage("Sum: 3"), PromptMessage("Right.", "assistant")]
    with pytest.raises(ToolArgumentError, match="required"):
        total.get()


def test_a_secret_in_a_result_stays_masked():
    message = call(returning({"auth": Secret.from_token("result-marker")}))
    assert not message.is_error and "result-marker" not in repr(message)


def test_rows_views_and_ranges_become_json_and_a_state_stays_hidden():
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        rows = database.execute("select 1 as id").fetchall()
    odd = [rows, {"a": 1}.keys(), {"a": 1}.items(), range(2), deque([1]), MappingProxyType({"a": 1})]
    assert call(returning(odd)).text == '[[{"id":1}],["a"],[["a",1]],[0,1],[1],{"a":1}]'
    assert "marker" not in call(returning(State({"key": "marker"}))).text
    assert call(returning(TextContent({"a": 1}))).text == '{"a":1}'


@pytest.mark.parametrize(
    ("value", "text", "structured"),
    [("a", "a", None), (1, "1", {"result": 1}), (None, "null", {"result": None}), ({"a": 1}, '{"a":1}', {"a": 1})],
)
def test_a_string_is_text_and_anything_else_is_structured_too(value, text, structured):
    message = call(returning(value))
    assert (message.text, message.structured, message.plain) == (text, structured, value)


def test_a_generator_gives_its_return_value_or_else_its_chunks():
    def summed():
        yield 1
        return "done"

    async def numbers():
        yield 1
        yield 2

    assert (tool(summed).invoke(), call(tool(numbers)).plain) == ("done", [1, 2])


def test_its_function_can_be_patched_without_changing_its_copies():
    real = Tool("real", "", {}, lambda: 1)
    renamed = real.renamed("other")
    with patch.object(real, "function", lambda: 2):
        assert (real.invoke(), asyncio.run(real.invoke_async()), renamed.invoke()) == (2, 2, 1)
    assert real.invoke() == 1


def test_a_subclasss_own_attributes_are_its_own():
    class Mine(Tool):
        def __init__(self):
            super().__init__("mine", "", {}, self.work)
            self.extra, self._runner = {"api_key": "private"}, lambda: 7

        def work(self):
            return self._runner()

    assert Mine().invoke() == 7
    assert "api_key" not in wire.encode_tool(Mine())
