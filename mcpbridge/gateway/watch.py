"""Noticing that files have been saved."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import TypeVar

POLL_SECONDS = 0.2
_QUIET_POLLS = 3
_DOUBTING_POLLS = 8
Status = tuple[int, ...] | None
T = TypeVar("T")


def config_fingerprint(config: str | os.PathLike[str]) -> tuple[Status, Status]:
    """Of a config and its lock file."""
    path = Path(config).expanduser()
    return status_of(path), status_of(Path(f"{path}.lock"))


async def edits(fingerprint: Callable[[], T], seen: T) -> AsyncIterator[T]:
    """Yields once a change has come to rest, since an editor may save in several steps."""
    last, quiet_polls = seen, 0
    while True:
        await asyncio.sleep(POLL_SECONDS)
        before, last = last, fingerprint()
        quiet_polls = quiet_polls + 1 if last == before else 0
        if last != seen and quiet_polls >= _QUIET_POLLS:
            yield (seen := last)


async def stays(fingerprint: Callable[[], T], seen: T) -> bool:
    """Whether a change is still the last one a while later. Half a YAML file is often a valid one with no guards."""
    await asyncio.sleep(POLL_SECONDS * _DOUBTING_POLLS)
    return fingerprint() == seen


def status_of(path: Path) -> Status:
    """By path, so that it also sees a file that was replaced, or a link that now leads elsewhere."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino
