"""Tools that run as tasks. As a program, it serves them on stdio."""

import asyncio
import os

from mcpbridge import Context, ToolServer, tool

started, cancelled, released = [], [], set()


@tool(task="required")
async def job(label: str, context: Context, held: bool = False, asks: int = 0) -> list[str]:
    """Report its progress, wait to be released, and ask."""
    started.append(label)
    context.progress(1, 2, f"{label} has begun")
    try:
        while held and label not in released:
            await asyncio.sleep(0.01)
        schema = {"type": "object", "properties": {"word": {"type": "string"}}}
        answers = [await context.elicit_async(f"{label} {number}", schema) for number in range(asks)]
    except asyncio.CancelledError:
        cancelled.append(label)
        raise
    return [label, *(answer.data["word"] for answer in answers)]


@tool(task=True)
async def how(context: Context) -> str:
    """Say how it was called, and by whom."""
    context.log("a log")
    return f"{'task' if context.channel.task_id else 'plain'} {context.caller.name}"


@tool(task=True)
async def pid(seconds: float = 0) -> int:
    """Take that long."""
    await asyncio.sleep(seconds)
    return os.getpid()


@tool(task=True)
def broken() -> str:
    """Fail."""
    raise ValueError("it broke")


@tool
def quick() -> str:
    """No task."""
    return "quick"


@tool
async def indirect(context: Context) -> str:
    """Become a task by calling one."""
    return (await context.call_tool_async("how")).text


TOOLS = [job, how, indirect, pid, broken, quick]


def echo(question):
    """An elicitation_callback."""
    assert "_meta" not in question.params
    return {"word": question.params["message"]}


if __name__ == "__main__":
    ToolServer(TOOLS).run()
