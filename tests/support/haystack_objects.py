"""Haystack's kinds of object at the top level of a module, so that another process can load them."""

from haystack import Document, Pipeline, component
from haystack.components.builders import PromptBuilder
from haystack.tools import Tool, Toolset

TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}


@component
class Finder:
    """Find documents."""

    def __init__(self, prefix: str = "About"):
        self.prefix, self.events = prefix, []

    def warm_up(self):
        self.events.append("warm")

    def close(self):
        self.events.append("close")

    @component.output_types(documents=list[Document])
    def run(self, query: str):
        """Find.

        :param query: What to look for.
        """
        return {"documents": [Document(id="1", content=f"{self.prefix} {query}", embedding=[0.125, 0.25])]}


def rag():
    pipeline = Pipeline()
    pipeline.add_component("finder", Finder())
    pipeline.add_component("prompt", PromptBuilder("{{ query }}: {{ documents[0].content }}", required_variables="*"))
    pipeline.connect("finder.documents", "prompt.documents")
    return pipeline


def upper(text):
    return text.upper()


def plain_tool(name="upper", **options):
    return Tool(name, "Upper case.", TEXT, upper, **options)


class Lazy(Toolset):
    def __init__(self):
        super().__init__([])
        self.events = []

    def warm_up(self):
        self.events.append("warm")
        self.tools = [plain_tool("late")]

    def close(self):
        self.events.append("close")

    def to_dict(self):
        return {"type": f"{__name__}.Lazy", "data": {}}

    @classmethod
    def from_dict(cls, data):
        return cls()
