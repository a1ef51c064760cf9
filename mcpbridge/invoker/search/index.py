"""Ranking tools by the words of their names, descriptions and parameters, with SQLite's FTS5, and by meaning."""

import re
import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.schema.reshaping import map_subschemas
from mcpbridge.tools.tool import Tool

_NAME_WEIGHT = 3  # a word in the name says more than one in the small print
_MEANING_WEIGHT = 0.7  # meaning leads, and words keep the names and terms that a model has never met
_LONGEST_SUMMARY = 2000
_CAMEL_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # scripts without spaces are matched by character
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_PLURAL_ENDING = re.compile(r"(?<=..)(?:ies|y|es|e|(?<!s)s)$")  # what is left is the same for a noun and its plural
_UNSTEMMED = "\ue000"  # a private-use character: part of a token to FTS5, in no word of ours, and no English suffix
_COMMON_WORDS = {
    *("a", "an", "the", "this", "that", "these", "such", "it", "they", "their", "there", "is", "are", "was", "be"),
    *("will", "and", "or", "but", "if", "then", "as", "no", "not", "at", "by", "for", "in", "into", "of", "on"),
    *("to", "with"),
}
_CREATE = "CREATE VIRTUAL TABLE {0} USING fts5(words, content='', tokenize='porter unicode61 remove_diacritics 2')"
_INSERT = "INSERT INTO {0}(rowid, words) VALUES (?, ?)"
_SEARCH = "SELECT rowid, -bm25({0}) FROM {0} WHERE {0} MATCH ?"
# BM25 marks a long text down, which would bury a tool under its own parameters. So a text's rest is scored apart.
_OPENING_TERMS = 120
_TABLES = {"opening": (slice(_OPENING_TERMS), 1.0), "rest": (slice(_OPENING_TERMS, None), 0.1)}


class SearchIndex:
    """A BM25 index of these tools, in memory. Building one blocks. Any thread may search it.

    Raises:
        ConfigError: This Python's SQLite has no FTS5.
    """

    def __init__(self, tools: Sequence[Tool]) -> None:
        import sqlite3  # most programs never search

        self.tools = list(tools)
        self._by_name = {tool.name: tool for tool in reversed(self.tools)}
        self.summaries = list(map(summary_of, self.tools))
        self._lock = threading.Lock()
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._database.close).atexit = False  # at exit, another thread may be searching
        try:
            for table in _TABLES:
                self._database.execute(_CREATE.format(table))
        except sqlite3.OperationalError as error:
            raise ConfigError(f"Tool search needs a Python whose SQLite is 3.27+ and has FTS5: {error}.") from None
        documents = [_terms(" ".join(_texts(tool))) for tool in self.tools]
        with self._database:
            for table, (part, _) in _TABLES.items():
                self._database.executemany(_INSERT.format(table), enumerate(" ".join(each[part]) for each in documents))

    def ranked(self, query: str, similarities: Sequence[float] | None = None) -> Iterator[Tool]:
        """The tools that match, best first. One that has the query as its name leads.

        Args:
            query: Plain text.
            similarities: Each tool's cosine with the query. Without them, only a shared word is a match.
        """
        named = self._by_name.get(query.strip())
        if named is not None:
            yield named
        # BM25 is a sum over terms. Asked for all at once, FTS5 takes time in the square of their number.
        scores: dict[int, float] = defaultdict(float)
        with self._lock:
            for term, count in Counter(_terms(query)).items():
                # Quoted, a term is never an operator. It holds no punctuation, so nothing in it needs escaping.
                for table, (_, weight) in _TABLES.items():
                    for position, score in self._database.execute(_SEARCH.format(table), [f'"{term}"']):
                        scores[position] += weight * count * score
        if similarities:
            scores = _mixed(scores, similarities)
        for position in sorted(scores, key=lambda position: (-scores[position], position)):
            if self.tools[position] is not named:
                yield self.tools[position]


def summary_of(tool: Tool) -> str:
    """The text that stands for a tool's meaning. What says most comes first, since a model reads only the start."""
    parameters = ", ".join(map(_spaced, tool.parameters.get("properties", ())))
    parts = (_spaced(tool.name), tool.title, tool.description, parameters)
    return ". ".join(part.strip().removesuffix(".") for part in parts if part)[:_LONGEST_SUMMARY]


def _spaced(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", _CAMEL_HUMP.sub(" ", name)))


def _mixed(word_scores: Mapping[int, float], similarities: Sequence[float]) -> dict[int, float]:
    """A weighted sum of the two scores, each scaled to 0..1."""
    best_words = max(word_scores.values(), default=0) or 1
    lowest = min(similarities)
    spread = max(similarities) - lowest or 1
    scores = {}
    for position, similarity in enumerate(similarities):
        if similarity > 0 or position in word_scores:
            meaning, words = (similarity - lowest) / spread, word_scores.get(position, 0) / best_words
            scores[position] = _MEANING_WEIGHT * meaning + (1 - _MEANING_WEIGHT) * words
    return scores


def _terms(text: str) -> list[str]:
    """Each word twice, so that "listing" finds "list", and ranks "listings" above it."""
    terms = []
    for word in _WORD.findall(_CAMEL_HUMP.sub(" ", text).casefold()):
        if word not in _COMMON_WORDS:
            terms.append(word)  # FTS5 reduces it to its stem
            terms.append(_PLURAL_ENDING.sub("", word) + _UNSTEMMED)
    return terms


def _texts(tool: Tool) -> Iterator[str]:
    yield from [tool.name] * _NAME_WEIGHT
    yield tool.title or ""
    yield tool.description or ""
    schemas: list[Json] = [tool.parameters]
    for schema in schemas:  # grows while it is walked
        yield from schema.get("properties", ())
        for text in (schema.get("description"), *schema.get("enum", ())):
            if isinstance(text, str):
                yield text
        map_subschemas(schema, schemas.append)
