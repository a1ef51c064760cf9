"""Ranking tools by the words of their names, descriptions and parameters."""

import logging
import re
from collections.abc import Iterator, Sequence
from importlib import import_module

from mcpbridge.core.content import Json
from mcpbridge.core.schema.reshaping import map_subschemas
from mcpbridge.tools.tool import Tool

_NAME_WEIGHT = 3  # a word in the name says more than one in the small print
_CAMEL_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # scripts without spaces are matched by character
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")


class SearchIndex:
    """A BM25 index of these tools. Building one blocks."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        bm25s = import_module("bm25s")  # with numpy, it takes a third of a second to import
        logging.getLogger("bm25s").setLevel(logging.WARNING)  # it sets DEBUG, which would fill the user's log
        self.tools = list(tools)
        self._by_name = {tool.name: tool for tool in reversed(self.tools)}
        self._common = frozenset(import_module("bm25s.stopwords").STOPWORDS_EN)
        documents = [self._words(" ".join(_texts(tool))) or [""] for tool in tools]
        self._bm25 = bm25s.BM25()
        if documents:
            self._bm25.index(documents, show_progress=False)

    def ranked(self, query: str) -> Iterator[Tool]:
        """The tools that share a word with the query, best first. One that has the query as its name leads."""
        if named := self._by_name.get(query.strip()):
            yield named
        if self.tools and (words := self._words(query)):
            scores = self._bm25.get_scores(words)
            best_first = (-scores).argsort(kind="stable")[: (scores > 0).sum()]
            yield from (self.tools[index] for index in best_first if self.tools[index] is not named)

    def _words(self, text: str) -> list[str]:
        words = _WORD.findall(_CAMEL_HUMP.sub(" ", text).casefold())
        return [_singular(word) for word in words if word not in self._common]


def _singular(word: str) -> str:
    """A form that an English noun shares with its plural. It need not be a word."""
    return re.sub(r"(?<=..)(?:ies|y|es|e|(?<!s)s)$", "", word)


def _texts(tool: Tool) -> Iterator[str]:
    yield from [tool.name] * _NAME_WEIGHT
    yield tool.title or ""
    yield tool.description or ""
    schemas: list[Json] = [tool.parameters]
    for schema in schemas:  # grows while it is walked
        yield from schema.get("properties", ())
        yield from (text for text in (schema.get("description"), *schema.get("enum", ())) if isinstance(text, str))
        map_subschemas(schema, schemas.append)
