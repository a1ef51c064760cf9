"""Tools for replicas that share their tasks. Each run adds its replica's name to a log, so that runs can be counted."""

import asyncio
import os
from pathlib import Path

from mcpbridge import Context, tool


async def _work(folder, context):
    def note(name):
        with Path(folder, name).open("a") as log:
            log.write(os.environ["REPLICA"])

    note("runs")
    context.progress(1, message=f"working on {os.environ['REPLICA']}")
    try:
        while not Path(folder, "go").exists():
            await asyncio.sleep(0.02)
    except asyncio.CancelledError:
        note("stopped")
        raise
    return f"{context.caller.name} finished on {os.environ['REPLICA']}"


@tool(task=True)
async def job(folder: str, context: Context, note: str = "") -> str:
    """Work until told to finish."""
    return await _work(folder, context)


@tool(task=True, rerun=True)
async def repeatable(folder: str, context: Context, password: str = "") -> str:
    """The same, and harmless to repeat."""
    return await _work(folder, context)


@tool
async def slow(folder: str, context: Context) -> str:
    """The same, knowing nothing of tasks."""
    return await _work(folder, context)


@tool(task=True)
def interview(context: Context) -> str:
    """Ask twice."""
    form = {"type": "object", "properties": {"word": {"type": "string"}}}
    words = [context.elicit(question, form).data["word"] for question in ("First?", "Second?")]
    return " ".join([*words, "on", os.environ["REPLICA"]])


@tool
def quick() -> str:
    """Answer at once."""
    return "done"
