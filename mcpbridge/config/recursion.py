"""Keeping a gateway from starting itself, which is an easy mistake when it serves a desktop client's own file."""

import os
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import psutil

from mcpbridge.config.models import ServerEntry
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.runtime.system import is_own_launcher
from mcpbridge.core.secrets.credentials import expand, names_in

SERVING_VARIABLE = "MCPBRIDGE_SERVING"
_OUR_NAMES = ("mcpbridge", "mcpbridge.exe")
ITSELF = "it is this gateway itself, which would start itself without end."


def starts_gateway(entry: ServerEntry, config: Path) -> bool:
    """Whether the entry plainly serves `config`. One that does so through a script is caught by `refuse_nesting`."""
    words = [filled(word) for word in (entry.command or "", *entry.args)]
    for index, word in enumerate(words):
        if Path(word).name.startswith("mcpbridge"):
            return _serves(words[index:], filled(entry.cwd or ""), config)
    return False


def serving_mark(config: Path) -> str:
    """What the servers of `config` get in SERVING_VARIABLE: a digest for it and for each gateway above."""
    return " ".join([*os.environ.get(SERVING_VARIABLE, "").split(), _digest(config)])


def refuse_nesting(config: Path) -> None:
    """Raises ConfigError if a gateway that serves `config` started this process, however indirectly."""
    if _digest(config) in os.environ.get(SERVING_VARIABLE, "").split() or _an_ancestor_serves(config):
        raise ConfigError(f"This entry is refused: {ITSELF} It serves {config}, and so does the one that started it.")


def _an_ancestor_serves(config: Path) -> bool:
    """For a script that clears the environment."""
    ancestors: list[psutil.Process] = []
    with suppress(psutil.Error, OSError):  # Windows raises the latter for a process that is ending
        ancestors = psutil.Process().parents()
        while ancestors and is_own_launcher(ancestors[0].cmdline()):  # it would be taken for another gateway
            del ancestors[0]
    for ancestor in ancestors:
        with suppress(psutil.Error, OSError, ValueError):
            python, *words = ancestor.cmdline()
            program, *arguments = [word for word in words if not word.startswith("-")]
            is_ours = Path(python).name.lower().startswith("python") and Path(program).name.lower() in _OUR_NAMES
            if is_ours and _serves(arguments, ancestor.cwd(), config):
                return True
    return False


def _serves(words: Sequence[str], folder: str, config: Path) -> bool:
    if "serve" not in words:
        return False
    for word in words[words.index("serve") + 1 :]:
        with suppress(OSError, ValueError, RuntimeError):
            if (Path(folder).expanduser() / Path(word).expanduser()).samefile(config):
                return True
    return False


def filled(word: str) -> str:
    """`word` with its variables filled in, or as it is if one is not set."""
    with suppress(ConfigError):
        return expand(word, os.environ, ordinary=names_in("", word))  # its entry says which are secrets
    return word


def _digest(config: Path) -> str:
    return sha256(os.fsencode(os.path.normcase(config.resolve()))).hexdigest()[:16]
