"""Noticing that a config or its lock file has been saved."""

import asyncio
import os
from collections.abc import AsyncIterator
from pathlib import Path

POLL_SECONDS = 0.2
Fingerprint = tuple[tuple[int, ...] | None, ...]


def fingerprint(config: str | os.PathLike[str]) -> Fingerprint:
    """By path, so that it also sees a file that was replaced, or a link that now leads elsewhere."""
    path = Path(config).expanduser()
    return _status(path), _status(Path(f"{path}.lock"))


async def edits(config: Path, seen: Fingerprint) -> AsyncIterator[Fingerprint]:
    """Yields once a change has come to rest, since an editor may save in several steps."""
    last = seen
    while True:
        await asyncio.sleep(POLL_SECONDS)
        before, last = last, fingerprint(config)
        if last == before != seen:
            yield (seen := last)


def _status(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino
