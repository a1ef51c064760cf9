from mcpbridge import tool


@tool
async def add(a: int, b: int) -> int:
    """Add."""
    return a + b


@tool
def add_sync(a: int, b: int) -> int:
    """Add, on a thread."""
    return a + b


@tool
async def echo(text: str) -> str:
    """Repeat."""
    return text
