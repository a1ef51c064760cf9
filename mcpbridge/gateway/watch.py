"""Noticing that files have been saved."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import TypeVar

POLL_SECONDS = 0.2
Status = tuple[int, ...] | None
T = TypeVar("T")


def config_fingerprint(config: str | os.PathLike[str]) -> tuple[Status, Status]:
    """Of a config and its lock file."""
    path = Path(config).expanduser()
    return status_of(path), status_of(Path(f"{path}.lock"))


async def edits(fingerprint: Callable[[], T], seen: T) -> AsyncIterator[T]:
    """Yields once a change has come to rest, since an editor may save in several steps."""
    last = seen
    while True:
        await asyncio.sleep(POLL_SECONDS)
        before, last = last, fingerprint()
        if last == before != seen:
            yield (seen := last)


def status_of(path: Path) -> Status:
    """By path, so that it also sees a file that was replaced, or a link that now leads elsewhere."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino
