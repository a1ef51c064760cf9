"""Where this copy of mcpbridge came from, for errors that say how to install it again."""

import json
from contextlib import suppress


def source_url() -> str:
    """Errors name this, and never the bare name: on PyPI that may be a stranger's package."""
    from importlib.metadata import PackageNotFoundError, distribution  # slow, and needed only for an error

    with suppress(PackageNotFoundError, ValueError, KeyError):
        origin = json.loads(distribution("mcpbridge").read_text("direct_url.json") or "{}")
        url: str = origin["url"]
        return f"{origin['vcs_info']['vcs']}+{url}" if "vcs_info" in origin else url
    return "file:///path/to/mcpbridge"


def command_for_extra(extra: str) -> str:
    return f'pip install "mcpbridge[{extra}] @ {source_url()}"'
