"""Writing a file that people care about, and where to cache the rest."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mcpbridge.core.errors import ConfigError
from mcpbridge.core.runtime.system import move_over, try_lock

_LOCK_SECONDS = 20


def cache_folder() -> Path:
    """Where we keep what may be deleted at any time."""
    from platformdirs import user_cache_path  # most programs cache nothing

    return Path(os.environ.get("MCPBRIDGE_CACHE_DIR") or user_cache_path("mcpbridge", appauthor=False)).expanduser()


def replace_file(path: Path, content: bytes, *, private: bool = False) -> None:
    """Write all of `content` or none of it. A symbolic link stays one, and the file keeps its mode and owner.

    With `private`, a new file is for its owner's eyes only.
    """
    target = Path(os.path.realpath(path))
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".mcpbridge-") as folder:
        draft = Path(folder, "draft")
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            old, new = target.stat(), draft.stat()
            if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
                shutil.chown(draft, old.st_uid, old.st_gid)
            shutil.copymode(target, draft)
        elif private:
            draft.chmod(0o600)
        move_over(draft, target)


@contextmanager
def editing(*paths: Path, dry_run: bool = False) -> Iterator[None]:
    """Keep every other edit by mcpbridge, in any process, away from these files. Read them inside the block.

    Their folders are made if they are missing. A `dry_run` takes no lock, since even that would write.

    Raises:
        ConfigError: A folder cannot be written, or another edit does not end.
    """
    with ExitStack() as held:
        # Always in one order, so that two edits never wait for each other.
        for path in sorted({Path(os.path.realpath(each)) for each in paths if not dry_run}):
            marker = path.with_name(f".{path.name}.editing")
            deadline = time.monotonic() + _LOCK_SECONDS
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                release = try_lock(marker)
                while release is None and time.monotonic() < deadline:
                    time.sleep(0.02)
                    release = try_lock(marker)
            except OSError as error:
                raise ConfigError(f"Cannot write {path}: {error.strerror}. It was left as it is.") from None
            if release is None:
                raise ConfigError(
                    f"Waited {_LOCK_SECONDS} s for another mcpbridge to finish editing {path}. If none is running, "
                    f"check that its folder can be written, and delete {marker.name} there."
                )
            held.callback(release)
        yield
