"""Examining a Python file or module. No tool is called."""

import asyncio
import time
from collections.abc import Callable

from mcpbridge.core.errors import describe
from mcpbridge.core.runtime.threads import in_thread
from mcpbridge.doctor.reports import Report
from mcpbridge.doctor.schemas import refusals
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import Item, Toolset


async def examine_python(report: Report, load: Callable[[], Toolset], seconds: float) -> list[Item]:
    """Fill in `report` for the target that `load` imports within `seconds`, and return what it offers."""
    report.transport, began = "python", time.monotonic()
    try:
        async with asyncio.timeout(seconds), await in_thread(load) as toolset:
            items = list(toolset.loaded())
            report.start_seconds = round(time.monotonic() - began, 2)
    except TimeoutError:
        report.fail(
            "import", f"It did not load within {seconds:g} s. Move slow work into its tools, or raise --timeout."
        )
    except Exception as error:
        report.fail("import", describe(error))
    else:
        tools = [item for item in items if isinstance(item, Tool)]
        report.measure(tools)
        for kind, message in refusals({tool.name: tool.parameters for tool in tools}):
            report.warn(kind, message)
        return items
    return []
