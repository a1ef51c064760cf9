"""Where `mcpbridge login` keeps tokens: one folder for each server's URL, which only its owner can read."""

import os
import shutil
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from platformdirs import user_data_path

from mcpbridge.core.errors import ConfigError

if TYPE_CHECKING:
    from mcp.client.oauth import OAuthStore


def folder_for(url: str) -> Path:
    data = os.environ.get("MCPBRIDGE_DATA_DIR") or user_data_path("mcpbridge", appauthor=False)
    return Path(data).expanduser() / "oauth" / sha256(url.encode()).hexdigest()[:32]


def has_login(url: str) -> bool:
    return os.path.isdir(folder_for(url))  # noqa: PTH112 - this one does not raise for a home that cannot be read


def open_store(url: str) -> "OAuthStore":
    """Processes share it, so that only one of them spends a refresh token."""
    from mcp.client.oauth import FileOAuthStore

    folder = folder_for(url)
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if folder.stat().st_mode & 0o077:  # as after a copy from another machine
            folder.chmod(0o700)
    except OSError as error:
        raise ConfigError(
            f"Cannot keep tokens in {folder.parent}: {error.strerror}. Set MCPBRIDGE_DATA_DIR to a folder of your own."
        ) from None
    return FileOAuthStore(folder, encryption_key=None)  # a key kept beside the file would protect nothing


def forget(url: str) -> None:
    shutil.rmtree(folder_for(url))
