"""Functions that were written for FastMCP, and pandas' values, as our tools."""

import asyncio
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

import fastmcp
import pandas as pd
import pytest
from fastmcp import dependencies, exceptions
from fastmcp.prompts import Message, PromptResult
from fastmcp.resources import ResourceContent, ResourceResult
from fastmcp.tools import ToolResult
from fastmcp.utilities.types import Audio, File, Image
from mcp_types import Annotations
from pydantic import BaseModel

from mcpbridge import ComponentTool, ResourceNotFoundError, prompt, resource, tool
from tests.support.calls import call, returning
from tests.support.serving import serving


def chart() -> Image:
    return Image(data=b"png", annotations=Annotations(priority=0.5))


def report() -> list[str | Audio | File]:
    return ["Attached", Audio(data=b"wav"), File(data=b"a,b", format="csv", name="sales"), File(data=b"\0")]


def total() -> ToolResult:
    return ToolResult("Three", {"total": 3, "note": None}, meta={"took": 1})


def declined() -> ToolResult:
    return ToolResult("Declined", is_error=True)


def refuse() -> str:
    raise exceptions.ToolError("No such card.")


def table() -> ResourceResult:
    return ResourceResult([ResourceContent("a,b", "text/csv", {"rows": 1}), ResourceContent(b"\0")], meta={"age": 2})


def talk() -> list[Message]:
    return [Message("Hello"), Message({"mood": "fine"}, role="assistant")]


def whole_talk() -> PromptResult:
    return PromptResult(talk(), description="Small talk", meta={"length": 2})


def test_fastmcps_client_gets_the_same_from_us_as_from_fastmcp():
    tools, prompts = (chart, report, total, declined, refuse), (talk, whole_talk)
    theirs = fastmcp.FastMCP(tools=tools)
    theirs.resource("data://table")(table)
    for each in prompts:
        theirs.prompt(each)

    async def answers(server):
        async with fastmcp.Client(server) as client:
            results = [await client.call_tool_mcp(each.__name__, {}) for each in tools]
            results += [await client.get_prompt_mcp(each.__name__) for each in prompts]
            results.append(await client.read_resource_mcp("data://table"))
            schemas = {each.name: each.output_schema for each in await client.list_tools() if each.name != "refuse"}
        for result in results:
            result.meta = {key: value for key, value in (result.meta or {}).items() if "/" not in key}
        return schemas, [result.model_dump(exclude_none=True) for result in results]

    with serving([*map(tool, tools), *map(prompt, prompts), resource("data://table")(table)]) as url:
        assert asyncio.run(answers(f"{url}/mcp")) == asyncio.run(answers(theirs))


def test_a_resource_that_is_a_file_or_is_missing():
    def missing():
        raise exceptions.NotFoundError("No such table.")

    [contents] = resource("data://sales", function=lambda: File(data=b"a,b", format="csv")).read()
    assert (contents.uri, contents.text, contents.mime_type) == ("data://sales", "a,b", "text/csv")
    with pytest.raises(ResourceNotFoundError, match="No such table"):
        resource("data://sales")(missing).read()


@pytest.mark.parametrize(
    ("annotation", "default", "fix"),
    [
        (fastmcp.Context, ..., "mcpbridge.Context"),
        (fastmcp.Context | None, None, "mcpbridge.Context"),
        (Annotated[fastmcp.Context, "The context"], dependencies.CurrentContext(), "mcpbridge.Context"),
        (dict, dependencies.CurrentHeaders(), "mcpbridge.Context"),
        (str, dependencies.TokenClaim("sub"), "mcpbridge.Context"),
        (dependencies.Progress, dependencies.Progress(), "mcpbridge.Context"),
        (str, dependencies.Depends(lambda: "ada"), "FromState"),
        (Annotated[str, dependencies.Depends(lambda: "ada")], ..., "FromState"),
        (Annotated[str, dependencies.Shared(lambda: "ada")] | None, None, "FromState"),
    ],
)
def test_what_only_fastmcp_can_fill_is_refused_with_the_fix(annotation, default, fix):
    def ported(given: annotation): ...

    if default is not ...:
        ported.__defaults__ = (default,)
    component = type("Ported", (), {"run": staticmethod(ported)})()
    for make, source in ((tool, ported), (prompt, ported), (resource("a://b"), ported), (ComponentTool, component)):
        with pytest.raises(ValueError, match=f"'given' of .* cannot fill.*{fix}"):
            make(source)


class Sale(BaseModel):
    on: datetime | None


@dataclass
class Row:
    on: object


DAY = "2026-01-02T00:00:00"
FRAME = pd.DataFrame({"on": pd.to_datetime([DAY, None]), "count": pd.array([1, None], dtype="Int64")})


@pytest.mark.parametrize(
    ("value", "sent"),
    [
        (FRAME, {"on": {"0": DAY, "1": None}, "count": {"0": 1, "1": None}}),
        (FRAME.to_dict("records"), {"result": [{"on": DAY, "count": 1}, {"on": None, "count": None}]}),
        (FRAME.set_index("on"), {"count": {DAY: 1, "NaT": None}}),
        ({"rows": FRAME.to_numpy()}, {"rows": [[DAY, 1], [None, None]]}),
        (Sale(on=pd.NaT), {"on": None}),
        (Row(pd.NaT), {"on": None}),
    ],
)
def test_pandas_missing_values_are_null(value, sent):
    assert call(returning(value)).structured == sent


def test_an_iterator_is_never_sent_with_rows_missing():
    assert call(returning({"rows": iter([1, pd.NaT, 2])})).is_error
