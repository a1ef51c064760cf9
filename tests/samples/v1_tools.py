"""What the sample configs serve as `local`."""

from mcpbridge import tool


@tool
def shout(text: str) -> str:
    """Give a text in capitals."""
    return text.upper()
