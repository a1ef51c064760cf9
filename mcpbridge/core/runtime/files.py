"""Writing a file that people care about."""

import os
import shutil
import tempfile
from pathlib import Path

from mcpbridge.core.runtime.system import move_over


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
