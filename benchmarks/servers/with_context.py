from mcpbridge import Context, tool


@tool
async def add(a: int, b: int, context: Context) -> int:
    """Add."""
    return a + b
