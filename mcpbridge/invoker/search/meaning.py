"""How near each tool is to a query in meaning. The tools' vectors are made in the background."""

import asyncio
import inspect
import math
import os
import threading
import time
from array import array
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from operator import mul
from typing import Any, Self
from uuid import uuid4

from mcpbridge.core.errors import MCPBridgeError, describe
from mcpbridge.core.runtime.concurrency import background_loop, wait_shared
from mcpbridge.core.runtime.threads import call_either, in_thread
from mcpbridge.core.text import well_formed
from mcpbridge.invoker.search.index import summary_of
from mcpbridge.invoker.search.model import LocalModel
from mcpbridge.invoker.search.vector_cache import Vector, VectorCache, logger
from mcpbridge.tools.running import is_async
from mcpbridge.tools.tool import Tool

_BATCH = 32
_QUERY_SECONDS = 10
_RETRY_SECONDS = 60
_MOST_VECTORS = 20_000
_SAME_VECTOR = 0.99  # a hosted model's vectors differ a little from call to call


class MeaningIndex:
    """Vectors by text, for any number of listings. Any event loop may use it.

    Args:
        embed: Takes a list of texts and returns a vector for each. It may be async.
    """

    def __init__(self, embed: Callable[[list[str]], Any]) -> None:
        self._embed = embed
        self._cache = VectorCache(_name_of(embed))
        self._writer = uuid4().hex
        self._vectors: dict[str, Vector] = {}
        self._unchecked: dict[str, list[str]] = {}
        """By writer, the texts whose vectors came from the cache. The same function may have had another model."""
        self._distrusted: set[str] = set()
        self._lock = threading.Lock()
        self._queue: list[Sequence[Tool]] = []
        self._job: Future[None] | None = None
        self._job_process = 0
        self._failure: tuple[float, str] | None = None

    def start(self, tools: Sequence[Tool]) -> "Future[None] | None":
        """Have these tools indexed, without waiting. Shortly after a failure it does nothing."""
        if self._failure is not None and time.monotonic() < self._failure[0] + _RETRY_SECONDS:
            return None
        # An async function may use what belongs to the program's loop. Otherwise the work outlives that loop.
        loop = asyncio.get_running_loop() if is_async(self._embed) else background_loop("search")
        with self._lock:
            if not any(tools is queued for queued in self._queue):
                self._queue.append(tools)
            if self._job is None or self._job.done() or self._job_process != os.getpid():
                self._job, self._job_process = asyncio.run_coroutine_threadsafe(self._work(), loop), os.getpid()
            return self._job

    async def wait(self, tools: Sequence[Tool]) -> None:
        """Raises MCPBridgeError if they cannot be indexed."""
        self._failure = None
        job = self.start(tools)
        if job is not None:
            await wait_shared(job)
        self._raise_failure()

    def _raise_failure(self) -> None:
        if self._failure is not None:
            raise MCPBridgeError(f"The tools could not be indexed by meaning. {self._failure[1]}")

    def stop(self) -> None:
        """The job ends after the batch that it is on."""
        with self._lock:
            self._queue.clear()

    async def similarities(self, query: str, tools: Sequence[Tool], summaries: Sequence[str]) -> list[float] | None:
        """Each tool's cosine with the query. None, for words alone to rank, if that cannot be had now."""
        vectors = [self._vectors[text] for text in summaries if text in self._vectors]
        if len(vectors) < len(summaries):
            self.start(tools)
            return None
        try:
            async with asyncio.timeout(_QUERY_SECONDS):
                wanted = await self._embed_query(query)
            if wanted is None:
                self.start(tools)
                return None
            return await in_thread(lambda: [_cosine(wanted, vector) for vector in vectors])
        except Exception as error:
            logger.warning("A search ranked by words alone, as its query could not be embedded: %s", describe(error))
            return None

    async def _embed_query(self, query: str) -> "Vector | None":
        """None if cached vectors turn out to be another model's. One text of each writer goes along to tell."""
        unchecked = {writer: list(texts) for writer, texts in self._unchecked.copy().items()}
        samples = [min(texts, key=len) for texts in unchecked.values()]
        wanted, *fresh = await self._embedded([query, *samples])
        for (writer, texts), sample, vector in zip(unchecked.items(), samples, fresh, strict=True):
            if not _is_same(vector, self._vectors.get(sample, vector)):
                self._distrusted.add(writer)
                for text in texts:
                    self._vectors.pop(text, None)
            self._unchecked.pop(writer, None)
        return wanted if self._distrusted.isdisjoint(unchecked) else None

    async def _work(self) -> None:
        try:
            if isinstance(self._embed, LocalModel):
                await in_thread(self._embed.load)  # even if all is cached, so that no search waits for it
            while (tools := self._next_listing()) is not None:
                await self._index(tools)
                with self._lock:
                    self._queue = [queued for queued in self._queue if queued is not tools]
            self._failure = None
        except (Exception, SystemExit) as error:
            self._failure = (time.monotonic(), describe(error))
            self.stop()
            logger.warning("Search ranks by words alone, as the tools could not be embedded: %s", describe(error))

    def _next_listing(self) -> Sequence[Tool] | None:
        with self._lock:
            if self._queue:
                return self._queue[0]
            self._job = None  # under the lock, so that what is queued next gets a new job
            return None

    async def _index(self, tools: Sequence[Tool]) -> None:
        texts = await in_thread(lambda: dict.fromkeys(map(summary_of, tools)))
        if len(self._vectors) > len(texts) + _MOST_VECTORS:
            self._vectors = {text: self._vectors[text] for text in texts if text in self._vectors}
        missing = [text for text in texts if text not in self._vectors]
        if not missing:
            return
        for text, (writer, vector) in (await in_thread(partial(self._cache.read, missing))).items():
            if writer not in self._distrusted:
                self._unchecked.setdefault(writer, []).append(text)
                self._vectors[text] = vector
        missing = [text for text in missing if text not in self._vectors]
        for start in range(0, len(missing), _BATCH):
            if not self._queue:
                return
            batch = missing[start : start + _BATCH]
            vectors = dict(zip(batch, await self._embedded(batch), strict=True))
            await in_thread(partial(self._cache.write, self._writer, vectors))
            self._vectors.update(vectors)

    async def _embedded(self, texts: list[str]) -> "list[Vector]":
        given = await call_either(self._embed, list(map(well_formed, texts)))
        return await in_thread(partial(_unit_vectors, given, len(texts)))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def _unit_vectors(given: Any, count: int) -> "list[Vector]":
    problem = f"The embedding function must return one list of finite numbers for each of its {count} texts"
    try:
        vectors = [array("f", each) for each in given]
    except TypeError as error:
        raise MCPBridgeError(f"{problem}: {error}.") from None
    lengths = [math.hypot(*vector) for vector in vectors]
    if len(vectors) != count or len(set(map(len, vectors))) != 1 or not all(map(math.isfinite, lengths)):
        raise MCPBridgeError(f"{problem}, all of one length.")
    return [array("f", [x / (length or 1) for x in vector]) for vector, length in zip(vectors, lengths, strict=True)]


def _cosine(one: Vector, other: Vector) -> float:
    if len(one) != len(other):
        raise MCPBridgeError(f"The embedding function gave vectors of {len(one)} numbers and of {len(other)}.")
    return float(sum(map(mul, one, other)))


def _is_same(one: Vector, other: Vector) -> bool:
    return one == other or (len(one) == len(other) and _cosine(one, other) > _SAME_VECTOR)


def _name_of(embed: Any) -> str:
    """What tells most functions apart without calling them."""
    if isinstance(embed, LocalModel):
        return embed.name
    function = embed.func if isinstance(embed, partial) else embed
    named = function if inspect.isroutine(function) else type(function)
    code = getattr(named, "__code__", None)
    body = code and (code.co_code, code.co_names, [each for each in code.co_consts if isinstance(each, str | int)])
    return repr((named.__module__, named.__qualname__, body))
