"""Telling an OpenAPI description from a config or an MCP server, without parsing or fetching it."""

import re
from pathlib import Path

URL_MARK = "openapi:"
"""Before a URL, says that a description is there."""
_URL = re.compile(r"(?i)https?://[^/?#]*/[^?#]*(\.json|\.ya?ml|\bapi-docs)([?#]|$)")
# A config's `openapi` holds entries, where a description's holds a version.
_IN_YAML = re.compile(rb"""\n["']?(?:openapi|swagger)["']?[ \t]*:[ \t]*["']?[0-9]""")
_IN_JSON = re.compile(rb'"(?:openapi|swagger)"\s*:\s*"?[0-9]')
_JSON_SECTION = re.compile(rb'"(?:info|paths)"\s*:\s*\{')
_MOST_BYTES = 128 * 2**20


def is_description_url(url: str) -> bool:
    return _URL.match(url) is not None


def is_description_file(path: Path) -> bool:
    """One that cannot be read is none, and the config's reader says why."""
    try:
        if not path.is_file():  # a pipe can be read only once
            return False
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES)
    except (OSError, ValueError):
        return False
    if _IN_JSON.search(data) and _JSON_SECTION.search(data):
        return True
    return _IN_YAML.search(b"\n" + data.removeprefix(b"\xef\xbb\xbf")) is not None
