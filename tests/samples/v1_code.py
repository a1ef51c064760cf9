"""The code that v1.descriptors.json names."""

from mcpbridge import Secret, Toolset, component, tool


def joined(words, more=()):
    return " ".join([*(words or ()), *more])


def allow(call):
    return call.name != "forbidden"


def unknown(name, arguments):
    return f"No {name} here."


def ignore(*_):
    return None


def note(name: str) -> str:
    return f"Note {name}."


@tool
def split(text: str, separator: str = " ") -> dict[str, list[str]]:
    return {"words": text.split(separator)}


@tool
async def double(count: int) -> int:
    return count * 2


class Counter:
    """Count words."""

    def __init__(self, shortest: int = 1, key: Secret | None = None):
        self.shortest, self.key = shortest, key

    @component.output_types(count=int)
    def run(self, text: str):
        return {"count": sum(len(word) >= self.shortest for word in text.split())}


class Late(Toolset):
    def __init__(self, doubling: bool):
        self.doubling = doubling

    def warm_up(self):
        self.tools = [double] if self.doubling else []
