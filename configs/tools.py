"""The Python tools that the sample configs serve beside other servers."""

from collections import Counter

from mcpbridge import tool


@tool(annotations={"readOnlyHint": True})
def word_count(text: str) -> int:
    """Count the words in a text."""
    return len(text.split())


@tool(annotations={"readOnlyHint": True})
def common_words(text: str, limit: int = 3) -> list[str]:
    """Give the most frequent words of a text."""
    return [word for word, _ in Counter(text.lower().split()).most_common(limit)]
