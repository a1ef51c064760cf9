"""Search a folder of Markdown and text files: `mcpbridge serve servers/docs.py`.

The folder is `DOCS_DIR`, or else this project's docs. There is one tool of each kind: `read_file` is a function,
`search` a component and `quote` a pipeline.
"""

import os
import re
import sqlite3
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from mcpbridge import ComponentTool, ConfigError, Pipeline, PipelineTool, ToolInvocationError, component, tool

__all__ = ["quote", "read_file", "search"]

FOLDER = Path(os.environ.get("DOCS_DIR") or Path(__file__).parents[1] / "docs").expanduser().resolve()
SUFFIXES = (".md", ".markdown", ".txt")
LARGEST_FILE = 2_000_000
LONGEST_PASSAGE = 1200
BEST_PASSAGES = "SELECT rowid, -rank FROM passages WHERE passages MATCH ? ORDER BY rank, rowid LIMIT ?"
READ_ONLY = {"readOnlyHint": True, "openWorldHint": False}


@dataclass
class Passage:
    path: str
    line: int
    heading: str
    text: str
    score: float = 0


def locate(folder: Path, path: str) -> Path | None:
    """The real file behind `path`, if it is a visible text file and, with every link followed, inside the folder."""
    try:
        real = (folder / path).resolve()
        is_hidden = any(part.startswith(".") for part in real.relative_to(folder).parts)
        return real if not is_hidden and real.suffix.lower() in SUFFIXES and real.is_file() else None
    except (OSError, ValueError, RuntimeError):  # outside, not a possible name, or a loop of links
        return None


def text_of(file: Path) -> str:
    return file.read_text(encoding="utf-8-sig", errors="replace")


def listing(folder: Path) -> dict[Path, tuple[int, int]]:
    """Each file to index, with its size and time."""
    found = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for file in filter(None, (locate(folder, str(Path(parent, name))) for name in sorted(names))):
            if os.access(file, os.R_OK) and (status := file.stat()).st_size <= LARGEST_FILE:
                found[file] = (status.st_size, status.st_mtime_ns)
    return found


def passages_of(path: str, text: str) -> list[Passage]:
    """A file cut at its headings, and at line ends where a section is long."""
    passages: list[Passage] = []
    heading, in_code, is_new = "", False, True
    for number, line in enumerate(text.split("\n"), 1):
        in_code ^= line.lstrip().startswith(("```", "~~~"))
        if not in_code and (match := re.match(r"#{1,6} +(.+)", line)):
            heading, is_new = match[1].strip(), True
        for start in range(0, len(line) or 1, LONGEST_PASSAGE):
            piece = line[start : start + LONGEST_PASSAGE]
            if is_new or len(passages[-1].text) + len(piece) > LONGEST_PASSAGE:
                passages.append(Passage(path, number, heading, piece))
                is_new = False
            else:
                passages[-1].text += f"\n{piece}"
    return [replace(passage, text=passage.text.rstrip()) for passage in passages if passage.text.strip()]


def words_of(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


@tool(annotations=READ_ONLY)
def read_file(path: str) -> str:
    """Read one document whole.

    Args:
        path: Its path within the folder, as search gives it.
    """
    if (file := locate(FOLDER, path)) is None:
        raise ToolInvocationError(f"The folder has no Markdown or text file {path!r}. Use search to find one.")
    if file.stat().st_size > LARGEST_FILE:
        raise ToolInvocationError(f"{path!r} is too large: the limit is {LARGEST_FILE:,} bytes.")
    return text_of(file)


@component
class Search:
    """Find the passages of the documents that best match some words."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.Lock()
        self._files: dict[Path, tuple[int, int]] | None = None
        self._passages: list[Passage] = []
        self._index = sqlite3.connect(":memory:", check_same_thread=False)
        self._index.execute("CREATE VIRTUAL TABLE passages USING fts5(words)")

    def warm_up(self) -> None:
        with self._lock:
            self._refresh()

    def _refresh(self) -> None:
        """Index the folder again if a file has changed."""
        if not self.folder.is_dir():
            raise ConfigError(f"There is no folder {self.folder}. Set DOCS_DIR to one with Markdown or text files.")
        files = listing(self.folder)
        if files == self._files:
            return
        passages = []
        for file in files:
            passages += passages_of(file.relative_to(self.folder).as_posix(), text_of(file))
        texts = [" ".join(words_of(f"{each.path} {each.heading} {each.text}")) for each in passages]
        with self._index:
            self._index.execute("DELETE FROM passages")
            self._index.executemany("INSERT INTO passages(rowid, words) VALUES (?, ?)", enumerate(texts))
        self._files, self._passages = files, passages

    @component.output_types(passages=list[Passage])
    def run(self, query: str, limit: Annotated[int, Field(ge=1, le=50)] = 5) -> dict[str, list[Passage]]:
        """Search.

        Args:
            query: The words to look for.
            limit: The most passages to return.
        """
        any_word = " OR ".join(f'"{word}"' for word in dict.fromkeys(words_of(query)))  # quoted, none is an operator
        with self._lock:
            self._refresh()
            best = self._index.execute(BEST_PASSAGES, [any_word or '""', limit])
            return {"passages": [replace(self._passages[row], score=round(score, 3)) for row, score in best]}


@component
class Quoter:
    """Picks from each passage the sentence that holds most of the query."""

    @component.output_types(quotes=str, sources=list[str])
    def run(self, query: str, passages: list[Passage]) -> dict[str, Any]:
        wanted = set(words_of(query))
        quotes, sources = [], []
        for passage in passages:
            sentences = [
                (passage.line + offset, sentence.strip())
                for offset, line in enumerate(passage.text.split("\n"))
                for sentence in re.split(r"(?<=[.!?])\s+", line)
                if sentence.strip()
            ]
            body = [each for each in sentences if not each[1].startswith("#")] or sentences
            line, sentence = max(body, key=lambda each: sum(map(len, wanted.intersection(words_of(each[1])))))
            sources.append(f"{passage.path}:{line}")
            quotes.append(f'"{sentence}" ({sources[-1]})')
        return {"quotes": "\n".join(quotes) or "Nothing in the documents matches.", "sources": sources}


index = Search(FOLDER)
search = ComponentTool(index, annotations=READ_ONLY)

pipeline = Pipeline()
pipeline.add_component("search", search)
pipeline.add_component("quoter", Quoter())
pipeline.connect("search.passages", "quoter.passages")
quote = PipelineTool(
    pipeline,
    name="quote",
    description="Search the documents and quote the best sentences, each with its file and line.",
    annotations=READ_ONLY,
)
