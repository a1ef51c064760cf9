"""The frozen checkpoint resumes whole. Never edit the sample, a tool or a value here to make this pass."""

import json

import pytest

from mcpbridge import (
    Approval,
    AudioContent,
    BatchPaused,
    Context,
    EmbeddedResource,
    ImageContent,
    ResourceContents,
    ResourceLink,
    TextContent,
    ToolCall,
    ToolInvoker,
    ToolRefusedError,
    UnknownContent,
    tool,
)
from tests.support.processes import ROOT

BLOCKS = [
    TextContent("Hello", annotations={"priority": 1}),
    ImageContent(b"image", "image/png"),
    AudioContent(b"sound", "audio/wav"),
    EmbeddedResource(ResourceContents("note://1", text="A note", mime_type="text/plain")),
    ResourceLink("note://2", "second", size=3),
    UnknownContent({"type": "hologram"}),
]


def make_invoker(ran):
    @tool
    def price(item: str) -> int:
        ran.append("price")
        return 12

    @tool
    def pay(amount: int, context: Context) -> str:
        ran.append("pay")
        return f"{context.caller.name} {context.caller.scopes} paid {amount}"

    @tool
    def order(item: str, context: Context) -> str:
        count = context.elicit("How many?", int).data
        paid = context.call_tool("pay", {"amount": count * context.call_tool("price", {"item": item}).plain})
        return f"{paid.text} for {item}, to {context.elicit('Where to?', str).data}"

    approval = Approval(tools=["pay"], pause=True)
    return ToolInvoker([price, pay, order], middlewares=[approval], pause_for_input=True, execute_sequentially=True)


def test_version_1():
    checkpoint, ran = json.loads((ROOT / "tests/samples/v1.checkpoint.json").read_text()), []
    with pytest.raises(BatchPaused) as caught:
        make_invoker(ran).resume(checkpoint, {})
    assert [each.call for each in caught.value.pending] == [ToolCall("4", "pay", {"amount": 24})]
    with pytest.raises(BatchPaused) as caught:
        make_invoker(ran).resume(checkpoint, {"4": True})
    blocks, price, refused, order, last = make_invoker(ran).resume(caught.value.checkpoint, {"4": {"value": "Oslo"}})
    assert (blocks.name, blocks.content, price.plain) == ("show", BLOCKS, 12)
    assert isinstance(refused.error, ToolRefusedError) and refused.text == "The call to 'pay' was refused: too much"
    assert (order.text, last.tool_call_id, last.plain) == ("ada ('shop',) paid 24 for tea, to Oslo", "5", 12)
    assert ran == ["pay", "price"]
