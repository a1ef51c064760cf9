"""Tools, resources and prompts that exercise the whole protocol. Tests serve this file, or import it."""

import asyncio
import time
from dataclasses import dataclass

from mcpbridge import (
    AudioContent,
    Context,
    EmbeddedResource,
    ImageContent,
    Question,
    ResourceContents,
    ResourceLink,
    ResourceNotFoundError,
    TextContent,
    Tool,
    ToolResult,
    Toolset,
    prompt,
    resource,
    tool,
)

_events = []


@tool
async def add(a: int, b: int) -> int:
    """Add."""
    return a + b


@tool(title="Echo", annotations={"readOnlyHint": True})
def echo(text: str) -> str:
    """Repeat."""
    return text


@tool
def big(size: int) -> str:
    return "x" * size


@tool
def fail() -> str:
    raise OSError("the disk is full")


@tool
def unsendable() -> dict:
    return {"number": float("nan"), "text": "half \ud83d"}


@tool
def nap(seconds: float) -> str:
    time.sleep(seconds)
    return "up"


@tool
async def linger(tag: str) -> str:
    _events.append(f"began {tag}")
    try:
        await asyncio.sleep(60)
    finally:
        _events.append(f"ended {tag}")
    return "never"


@tool
def events() -> list[str]:
    return _events


@tool
def everything() -> ToolResult:
    blocks = [
        TextContent("note", annotations={"priority": 0.5, "audience": ["user"]}, meta={"x/y": 1}),
        ImageContent(b"png", "image/png"),
        AudioContent(b"wav", "audio/wav"),
        EmbeddedResource(ResourceContents("notes://a", text="A", mime_type="text/plain")),
        ResourceLink("notes://b", "b", description="B", size=1),
    ]
    return ToolResult(blocks, {"n": [1, None]}, meta={"x/trace": "t"})


@tool
def work(ctx: Context) -> str:
    for step in (1, 2, 3):
        ctx.progress(step, 3, f"step {step}")
    ctx.log("quiet", "debug")
    ctx.log("loud", "error")
    return "worked"


@tool
def spell(word: str):
    yield from word


@dataclass
class Reply:
    word: str
    times: int | None = None


@tool
def interview(tag: str, ctx: Context) -> str:
    first = ctx.elicit(f"{tag} one", Reply)
    second = ctx.elicit(f"{tag} two", Reply)
    return f"{first.data.word}+{second.data.word}" if first and second else first.action


@tool
async def consult(ctx: Context) -> str:
    replies = await ctx.ask_async({"model": Question.sample("Hi"), "folders": Question.roots()})
    return f"{replies['model']['content']['text']} in {replies['folders']['roots'][0]['uri']}"


@tool
def record(tag: str) -> int:
    _events.append(f"recorded {tag}")
    return _events.count(f"recorded {tag}")


@tool
def record_then_ask(tag: str, ctx: Context) -> str:
    count = ctx.call_tool("record", {"tag": tag}).plain
    return f"{count} {ctx.elicit('Sure?').action}"


@resource("notes://index", mime_type="text/markdown")
def index() -> str:
    """The index."""
    return "# Notes"


@resource("notes://by-number/{number}", completions={"number": ["10", "11", "20"]})
def numbered(number: int) -> dict:
    if number > 99:
        raise ResourceNotFoundError("Notes end at 99.")
    return {"number": number}


@resource("notes://logo")
def logo() -> bytes:
    return b"\x00\xff"


@prompt(completions={"tone": lambda typed, others: [f"{typed}ly {others.get('topic')}"]})
def review(topic: str, tone: str = "kind") -> str:
    """Ask for a review."""
    return f"Review {topic}; be {tone}."


@tool
def touch() -> str:
    index.notify_updated()
    return "touched"


@tool
def grow(name: str) -> str:
    extras.add(Tool(name, "New.", {"type": "object"}, lambda: "new"))
    return "grew"


extras = Toolset()
