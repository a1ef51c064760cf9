"""Functions as people have written them for the SDK and for Haystack. FastMCP's are in tests/frameworks/."""

import asyncio
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal, Protocol, Union

import mcp_types as sdk
import pytest
from mcp import MCPError
from mcp.server import mcpserver
from mcp.server.mcpserver import exceptions
from pydantic import BaseModel, Field, create_model

from mcpbridge import (
    AudioContent,
    ComponentTool,
    Context,
    ImageContent,
    MCPToolset,
    Pipeline,
    PipelineTool,
    PromptMessage,
    ResourceContents,
    ResourceLink,
    ResourceNotFoundError,
    State,
    TextContent,
    Tool,
    ToolInvocationError,
    ToolResult,
    ToolServer,
    prompt,
    resource,
    tool,
)
from tests.support.calls import call, returning

PICTURE = mcpserver.Image(data=b"png")
OUR_PICTURE = ImageContent(b"png", "image/png")
DECLINED = sdk.CallToolResult(content=[sdk.TextContent(text="Declined")], is_error=True, _meta={"code": 51})


def giving(returns, value):
    def give() -> returns:
        return value

    return give


def as_component(function):
    return type("Ported", (), {"run": staticmethod(function)})()


def in_pipeline(function):
    pipeline = Pipeline()
    pipeline.add_component("step", as_component(function))
    return PipelineTool(pipeline, name="it", description="")


@pytest.mark.parametrize(
    ("returns", "value", "blocks"),
    [
        (mcpserver.Image, PICTURE, [OUR_PICTURE]),
        (mcpserver.Audio | None, mcpserver.Audio(data=b"wav"), [AudioContent(b"wav", "audio/wav")]),
        (list[str | mcpserver.Image], ["A chart", PICTURE], [TextContent("A chart"), OUR_PICTURE]),
        (tuple[str, list[mcpserver.Image]], ("Two", [PICTURE] * 2), [TextContent("Two"), OUR_PICTURE, OUR_PICTURE]),
        (list[sdk.ContentBlock], [sdk.ResourceLink(uri="a://b", name="b")], [ResourceLink("a://b", "b")]),
        (
            sdk.TextContent,
            sdk.TextContent(text="Hi", annotations=sdk.Annotations(priority=1)),
            [TextContent("Hi", annotations={"priority": 1})],
        ),
        (ToolResult, ToolResult([PICTURE]), [OUR_PICTURE]),
    ],
)
def test_blocks_are_content_and_promise_no_schema(returns, value, blocks):
    function = giving(returns, value)
    for made in (tool(function), ComponentTool(as_component(function))):
        message = call(made)
        assert (made.output_schema, message.content, message.structured) == (None, blocks, None)


def test_an_image_inside_a_dict_is_json_as_ours_is():
    assert call(returning({"chart": PICTURE})).structured["chart"]["data"] == OUR_PICTURE.data


def test_an_error_result_is_an_error_everywhere():
    function = giving(sdk.CallToolResult, DECLINED)
    state = State()
    for made in (tool(function, outputs_to_state={"paid": {}}), ComponentTool(as_component(function))):
        message = call(made, state=state)
        assert (made.output_schema, message.is_error, message.text, message.meta) == (
            None,
            True,
            "Declined",
            {"code": 51},
        )
        with pytest.raises(ToolInvocationError, match="Declined"):
            made.invoke()
    assert "paid" not in state
    message = call(in_pipeline(function))
    assert message.is_error and "Declined" in message.text


def test_a_result_may_name_the_type_of_its_structured_content():
    class Total(BaseModel):
        total: int

    def summing(total):
        result = sdk.CallToolResult(content=[], structured_content={"total": total})
        return tool(giving(Annotated[sdk.CallToolResult, Total], result))

    assert summing(3).invoke() == {"total": 3}
    assert "does not fit its declared type" in call(summing("three")).text


def test_a_request_for_input_is_no_success():
    message = call(returning(sdk.InputRequiredResult(request_state="1")))
    assert message.is_error and "Context" in message.text


@pytest.mark.parametrize(
    ("error", "text"),
    [
        (exceptions.ToolError("No such card."), "No such card."),
        (ExceptionGroup("", [exceptions.ResourceError("No such card.")]), "No such card."),
        (MCPError(-32602, "No such card."), "No such card."),
        (exceptions.UnexpectedToolError("Crash"), "Tool 'pay' failed: UnexpectedToolError: Crash"),
    ],
)
def test_an_error_for_the_caller_is_its_own_text(error, text):
    def pay():
        raise error

    message = call(tool(pay))
    assert (message.is_error, message.text, message.error.__cause__) == (True, text, error)


def test_an_error_for_the_caller_is_not_masked():
    def pay():
        raise exceptions.ToolError("No such card.")

    with MCPToolset(ToolServer([tool(pay), in_pipeline(pay)], mask_errors=True)) as tools:
        assert all("No such card." in call(each).text for each in tools)


def test_a_missing_resource_is_not_found():
    def note():
        raise exceptions.ResourceNotFoundError("No such note.")

    with pytest.raises(ResourceNotFoundError, match="No such note"):
        resource("notes://one")(note).read()


@pytest.mark.parametrize(
    ("value", "contents"),
    [
        (PICTURE, ResourceContents("a://b", blob=OUR_PICTURE.data, mime_type="image/png")),
        ([sdk.TextResourceContents(uri="a://c", text="Hi")], ResourceContents("a://c", text="Hi")),
        (
            sdk.ReadResourceResult(contents=[sdk.BlobResourceContents(uri="a://c", blob="AA==")]),
            ResourceContents("a://c", blob="AA=="),
        ),
    ],
)
def test_a_resources_contents(value, contents):
    assert resource("a://b", function=lambda: value).read() == [contents]


def test_a_prompts_messages():
    said = [
        mcpserver.UserMessage(PICTURE),
        mcpserver.AssistantMessage("Hi"),
        sdk.PromptMessage(role="assistant", content=sdk.TextContent(text="Hi")),
        {"role": "assistant", "content": "Hi"},
        {"role": "assistant", "content": {"type": "text", "text": "Hi"}},
    ]
    hello = PromptMessage("Hi", "assistant")
    assert prompt(function=lambda: said).get().messages == [PromptMessage(OUR_PICTURE), *[hello] * 4]
    whole = prompt(lambda: sdk.GetPromptResult(messages=[said[2]], description="A greeting")).get()
    assert (whole.messages, whole.description) == ([hello], "A greeting")


@pytest.mark.parametrize(
    "annotation",
    [
        mcpserver.Context,
        mcpserver.Context[None, None] | None,
        Annotated[mcpserver.Context | None, "The context"],
        Annotated[str, mcpserver.Resolve(lambda: "ada")],
        Annotated[str, mcpserver.Resolve(lambda: "ada")] | None,
    ],
)
@pytest.mark.parametrize(
    "make",
    [
        tool,
        prompt,
        resource("a://b"),
        in_pipeline,
        lambda function: Tool("it", "", {}, function),
        lambda function: ComponentTool(as_component(function)),
    ],
)
def test_what_only_the_sdk_can_fill_is_refused_with_the_fix(make, annotation):
    def ported(given: annotation = None): ...

    fix = "mcpbridge's Context" if "Resolve" in repr(annotation) else r"the type `mcpbridge\.Context`"
    with pytest.raises(ValueError, match=rf"'given' of .* cannot fill\. .*{fix}.*its own server"):
        make(ported)


def test_fastapis_depends_is_refused_too():
    from fastapi import Depends, Security

    def by_default(user: str = Depends(lambda: "ada")): ...

    def by_type(user: Annotated[str, Security(lambda: "ada")]): ...

    for function in (by_default, by_type):
        with pytest.raises(ValueError, match="FromState"):
            tool(function)


def test_hints_get_the_protocols_spelling():
    icons = [sdk.Icon(src="a.png", mime_type="image/png"), {"src": "a.png", "mime_type": "image/png"}]
    spelled = [{"src": "a.png", "mimeType": "image/png"}] * 2
    for hints in (sdk.ToolAnnotations(read_only_hint=True), {"read_only_hint": True, "open_world_hint": None}):
        made = returning(1, annotations=hints, icons=icons)
        assert (made.annotations, made.icons) == ({"readOnlyHint": True}, spelled)
    assert returning(1, annotations={"my_own": 1}).annotations == {"my_own": 1}
    note = resource("a://b", function=lambda: "", annotations=sdk.Annotations(last_modified="2026"), icons=icons)
    assert (note.annotations, note.icons) == ({"lastModified": "2026"}, spelled)
    block = TextContent("Hi", annotations={"last_modified": "2026"})
    assert call(returning(block)).content[0].annotations == {"lastModified": "2026"}
    with pytest.raises(ValueError, match="readOnlyHint is given in two spellings"):
        returning(1, annotations={"read_only_hint": True, "readOnlyHint": False})


def test_a_servers_hints_are_passed_on_as_they_came():
    served = returning(1)
    served.annotations = {"read_only_hint": True}
    with MCPToolset(ToolServer([served])) as tools:
        assert tools["it"].annotations == {"read_only_hint": True}


class OnHit(Protocol):
    def __call__(self, hit: str) -> None: ...


@pytest.mark.parametrize("annotation", [Callable[[str], None], OnHit | None, list[Callable] | None])
def test_an_optional_callback_is_not_for_a_model(annotation):
    def look_up(term: str, on_hit: annotation = None) -> str:
        return f"{term} {on_hit}"

    made = tool(look_up)
    assert list(made.parameters["properties"]) == ["term"]
    assert made.invoke(term="tea") == "tea None"
    assert call(made, {"term": "tea", "on_hit": "print"}).is_error


def test_models_that_refer_to_each_other_stay_small_and_are_still_checked():
    kinds = [f"Node{number}" for number in range(8)]
    models = {
        kind: create_model(kind, kind=(Literal[kind], ...), children=(list[Union[tuple(kinds)]], []))  # noqa: UP007
        for kind in kinds
    }
    for model in models.values():
        model.model_rebuild(_types_namespace=models)
    root = models["Node0"]

    def echo(tree: root) -> root:
        return tree

    made = tool(echo)
    for schema in (made.parameters, made.output_schema):
        assert len(json.dumps(schema)) < 1.5 * len(json.dumps(root.model_json_schema()))
    tree = {"kind": "Node0", "children": [{"kind": "Node7", "children": [{"kind": "Node3", "children": []}]}]}
    assert call(made, {"tree": tree}).structured == tree
    assert call(made, {"tree": {"kind": "Node0", "children": [{"kind": "Node9"}]}}).is_error


def test_models_that_each_hold_the_last_twice_stay_small():
    model = create_model("Leaf", size=(int, ...))
    for level in range(30):
        model = create_model(f"Level{level}", left=(model, ...), right=(model, ...))
    assert len(json.dumps(tool(giving(model, None)).output_schema)) < 10_000


def test_a_subclass_of_tool_result_with_its_own_constructor():
    class Refusal(ToolResult):
        def __init__(self, reason):
            super().__init__([TextContent(reason)], is_error=True)

    message = call(returning(Refusal("No.")))
    assert (message.is_error, message.text) == (True, "No.")


def test_a_generator_expression_for_a_list():
    def split(text: str) -> list[str]:
        return (word for word in text.split())

    async def split_async(text: str) -> Iterable[str]:
        return (word for word in text.split())

    def mapped(text: str) -> list[str] | None:
        return map(str, text.split())

    def streamed(text: str) -> Iterator[str]:
        return (word for word in text.split())

    for function in (split, split_async, mapped):
        assert call(tool(function), {"text": "a b"}).plain == ["a", "b"]
        assert asyncio.run(tool(function).invoke_async(text="")) == []
    assert tool(split).invoke(text="a b") == ["a", "b"]
    assert tool(streamed).invoke(text="a b") == "ab"


@dataclass
class Place:
    """A place.

    Attributes:
        city: Its name in English.
        zip_code: Five digits.
    """

    city: str
    zip_code: Annotated[str, Field(alias="zip")]


@dataclass
class Address(Place):
    """
    :ivar street: With its number.
    :param floor: Lost to the note.
    """

    street: str
    floor: Annotated[int, "From zero."]


def test_a_dataclass_describes_its_fields_in_its_docstring():
    def visit(address: Address, context: Context) -> Address: ...

    made = tool(function=visit, name="go")
    assert made.name == "go"
    for schema in (made.parameters["properties"]["address"], made.output_schema):
        assert {name: each["description"] for name, each in schema["properties"].items()} == {
            "city": "Its name in English.",
            "zip": "Five digits.",
            "street": "With its number.",
            "floor": "From zero.",
        }
    assert json.dumps(tool(giving(Place, None)).output_schema).count("Five digits.") == 1


def test_a_value_that_has_no_json_still_says_why():
    loop = [datetime.now()]
    loop.append(loop)
    assert call(returning(loop)).is_error
