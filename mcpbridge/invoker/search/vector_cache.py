"""Vectors on disk, by their text's digest. It may be deleted at any time, and trouble with it costs only time."""

import sqlite3
from array import array
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from hashlib import sha256
from typing import TypeAlias

from mcpbridge.core.errors import describe
from mcpbridge.core.redaction import get_logger
from mcpbridge.core.runtime.files import cache_folder

logger = get_logger("mcpbridge.search")
Vector: TypeAlias = "array[float]"
_MOST_ROWS = 50_000
_CREATE = "CREATE TABLE IF NOT EXISTS vectors (digest BLOB UNIQUE, writer TEXT, vector BLOB)"


class VectorCache:
    """One model's vectors. Each is stored with the name of the index that wrote it. Every method blocks."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._path = cache_folder() / "vectors.v1.sqlite3"
        self._has_warned = False

    def read(self, texts: Iterable[str]) -> dict[str, tuple[str, Vector]]:
        """The writer and the vector of each text that is there."""
        found = {}
        with self._despite_trouble(), self._opened() as database:
            for text in texts:
                rows = database.execute("SELECT writer, vector FROM vectors WHERE digest = ?", [self._digest(text)])
                for writer, vector in rows:
                    found[text] = (writer, array("f", vector))
        return found

    def write(self, writer: str, vectors: Mapping[str, Vector]) -> None:
        rows = [(self._digest(text), writer, vector.tobytes()) for text, vector in vectors.items()]
        with self._despite_trouble(), self._opened() as database:
            database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", rows)
            database.execute("DELETE FROM vectors WHERE rowid <= (SELECT max(rowid) FROM vectors) - ?", [_MOST_ROWS])

    def _digest(self, text: str) -> bytes:
        return sha256(ascii((self._model, text)).encode()).digest()

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(sqlite3.connect(self._path)) as database, database:
            database.execute(_CREATE)
            yield database

    @contextmanager
    def _despite_trouble(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, sqlite3.Error) as error:
            if type(error) is sqlite3.DatabaseError:  # it is damaged, and not merely locked or read-only
                with suppress(OSError):
                    self._path.unlink()
            if not self._has_warned:
                self._has_warned = True
                logger.warning("The cache of vectors, %s, could not be used: %s", self._path, describe(error))
