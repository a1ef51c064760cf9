"""As many tools as TOOLS says, and one whose result is as large as it is asked."""

import os

from mcpbridge import Toolset, create_tool_from_function, tool


@tool
async def add(a: int, b: int) -> int:
    """Add."""
    return a + b


@tool
async def fill(size: int) -> str:
    """Give that many characters."""
    return "x" * size


def _lookup(number: int):
    async def look_up(key: str, limit: int = number) -> list[str]:
        return [key] * limit

    return create_tool_from_function(look_up, f"look_up_{number}", f"Find the records of topic{number} by key.")


others = Toolset([_lookup(number) for number in range(int(os.environ["TOOLS"]) - 2)])
