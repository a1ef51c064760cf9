"""Paths that must still lead to the same file when a program starts in another folder."""

import os
import re
from pathlib import Path


def absolute(path: str | os.PathLike[str], folder: Path | None = None) -> Path:
    """`path` from the root, taken from `folder` or the current one. Links stay links."""
    expanded = os.path.expanduser(path)  # noqa: PTH111 - Path raises for an unknown ~user
    return Path(os.path.abspath(Path(folder or "", expanded)))  # noqa: PTH100


def is_relative_path(word: str, folder: Path | None = None) -> bool:
    """Whether a command's argument names something that is there, from `folder` or the current one.

    A plain word, such as `run`, is not taken for a folder that happens to have its name.
    """
    if not re.search(r"[./\\]", word) or Path(word).is_absolute():
        return False
    return os.path.exists(Path(folder or "", word))  # noqa: PTH110 - Path raises for a long word


def with_absolute_paths(words: list[str], folder: Path | None = None) -> list[str]:
    """A command's words, with its relative paths made absolute. That includes the one in `--flag=path`."""
    result = []
    for word in words:
        flag = re.match(r"(--?[\w-]+=)?", word)
        start = flag.end() if flag else 0
        if is_relative_path(word[start:], folder):
            word = word[:start] + str(absolute(word[start:], folder))
        result.append(word)
    return result
