"""Middleware governs what a call streams."""

import json

import pytest
from mcp import MCPError
from mcp.server import MCPServer

from mcpbridge import (
    Context,
    ImageContent,
    MCPToolset,
    SearchableToolset,
    SizeCap,
    StreamableHttpServerInfo,
    ToolCall,
    ToolChunk,
    ToolInvoker,
    ToolRefusedError,
    ToolServer,
    load_toolset,
    tool,
)
from tests.support.serving import serving


@tool
def flood():
    yield from (letter * 1000 for letter in "abc")


def yielding(*chunks):
    @tool(name="flood")
    def generator():
        yield from chunks
        return "done"

    return generator


def mapping(change):
    async def middleware(call, call_next):
        return await call_next(call.map_chunks(change))

    return middleware


def streamed(tools, *middlewares, call=None):
    *events, message = ToolInvoker(tools, middlewares=middlewares).stream([call or ToolCall("1", "flood")])
    return [event.value if isinstance(event, ToolChunk) else event.message for event in events], message


def test_chunks_share_the_caps_room():
    chunks, message = streamed([flood], SizeCap(1200))
    assert chunks == ["a" * 1000, "b" * 200]
    assert message.text.endswith("[Cut 1800 of 3000 characters.]") and len(message.plain) == 3000
    chunks, message = streamed([flood], SizeCap(3000))
    assert "".join(chunks) == message.text == flood.invoke()


def test_other_chunks_go_whole_or_not_at_all_and_the_result_says_so():
    small, large = ImageContent(b"1", "image/png"), ImageContent(b"1" * 99, "image/png")
    chunks, message = streamed(
        [yielding(None, {"a": 1}, large, small, ["x" * 50], "y")], SizeCap(20, max_media_bytes=9)
    )
    assert chunks == [None, {"a": 1}, small]
    assert message.text == "done\n[The result is whole, but some of what was streamed before it was cut.]"
    assert message.plain == "done"


def test_neither_nesting_nor_progress_nor_an_inner_middleware_gets_round_the_cap():
    @tool
    def outer(context: Context) -> None:
        context.progress(1, message="p" * 150)
        context.call_tool("flood")
        context.progress(2, message="more")

    assert streamed([flood, outer], SizeCap(200, tools=["outer"]), call=ToolCall("1", "outer"))[0] == [
        "p" * 150,
        "a" * 50,
        None,
    ]
    assert streamed([yielding("ab")], SizeCap(5), mapping(lambda chunk: chunk * 9))[0] == ["ababa"]
    forwarded = ToolCall("1", "call_tool", {"name": "flood"})
    assert streamed(SearchableToolset([flood]), SizeCap(200), call=forwarded)[0] == ["a" * 200]


def test_a_middleware_changes_and_drops_chunks_innermost_first(caplog):
    inner = mapping(lambda chunk: {"a": "x", "b": None}[chunk])
    chunks, message = streamed([yielding("a", "b", "c")], mapping(str.upper), inner)
    assert (chunks, message.text) == (["X"], "done")
    assert "A chunk was left out, because a middleware failed on it: KeyError" in caplog.text


def test_an_async_function_is_refused():
    async def change(chunk): ...

    assert "It cannot be async" in streamed([flood], mapping(change))[1].text


def test_a_middleware_sees_chunks_where_nobody_streams():
    seen = []
    ToolInvoker([flood], middlewares=[mapping(seen.append), SizeCap(3)]).invoke([ToolCall("1", "flood")])
    assert seen == ["aaa"]


@pytest.mark.parametrize("side", ["client", "server"])
def test_it_holds_across_a_connection(connect, side):
    middlewares = {"client": [], "server": [], side: [mapping(str.upper), SizeCap(200)]}
    with serving([flood], middlewares=middlewares["server"]) as url:
        tools = connect(StreamableHttpServerInfo(f"{url}/mcp"))
        chunks, _ = streamed(tools, *middlewares["client"])
        tools.close()
    assert list(filter(None, chunks)) == ["A" * 200]


@tool
def complain():
    raise ToolRefusedError("x" * 1000)


def test_a_long_error_is_cut_behind_a_search_and_in_a_config(tmp_path):
    (tmp_path / "t.py").write_text(f"from {__name__} import complain")
    (tmp_path / "c.json").write_text(json.dumps({"local": ["t.py"], "middleware": [{"size_cap": {"max_chars": 9}}]}))
    searched = ToolInvoker(SearchableToolset([complain]), middlewares=[SizeCap(9)])
    with ToolInvoker(load_toolset(tmp_path / "c.json")) as loaded:
        messages = loaded.invoke([ToolCall("1", "complain")])
    for message in (*messages, *searched.invoke([ToolCall("1", "call_tool", {"name": "complain"})])):
        assert message.text == "xxxxxxxxx\n[Cut 991 of 1000 characters.]"
        assert isinstance(message.error, ToolRefusedError)


def test_a_servers_long_protocol_error_is_cut_on_its_way_through():
    upstream = MCPServer("upstream")

    @upstream.tool()
    def fail() -> str:
        raise MCPError(4000, "x" * 1000, {"more": "x" * 1000})

    with MCPToolset(ToolServer([MCPToolset(upstream)], middlewares=[SizeCap(100)])) as served:
        (message,) = ToolInvoker(served).invoke([ToolCall("1", "fail")])
    assert message.is_error and "[Cut " in message.text and "x" * 101 not in repr(message)
