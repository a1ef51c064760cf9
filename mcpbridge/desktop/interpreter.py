"""The Python that a client is told to start."""

import re
import sys
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from mcpbridge.core.errors import ConfigError
from mcpbridge.core.runtime.installation import source_url


def lasting_python() -> str:
    """This interpreter. Its path is not resolved, since a virtualenv is known by where its link lies.

    Raises:
        ConfigError: It lies in the cache of `uvx` or `pipx run`, so an entry that names it would soon stop working.
    """
    for folder in Path(sys.prefix).parents[:2]:
        is_uvs = folder != Path(sys.prefix).parent and re.fullmatch(r"[a-z]+-v\d+", Path(sys.prefix).parent.name)
        if (is_uvs or "pipx" in folder.parts[-3:]) and (folder / "CACHEDIR.TAG").exists():
            installer = "uv tool" if is_uvs else "pipx"
            raise ConfigError(
                f"This mcpbridge runs from a cache ({folder}), so a client's entry for it would stop working when "
                f'that is cleaned. Install it for good with `{installer} install "{_source()}"`, and run this again '
                "as plain `mcpbridge`."
            )
    return sys.executable


def _source() -> str:
    url = source_url()
    return url2pathname(urlsplit(url).path) if url.startswith("file:") else url
