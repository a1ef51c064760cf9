"""fastmcp_openapi.py serve DESCRIPTION BASE_URL, or fastmcp_openapi.py count BASE_URL DESCRIPTION..."""

import asyncio
import json
import sys
from contextlib import suppress
from pathlib import Path

import httpx2
from fastmcp import FastMCP


def server_for(path, base_url):
    return FastMCP.from_openapi(json.loads(Path(path).read_bytes()), httpx2.AsyncClient(base_url=base_url))


if sys.argv[1] == "serve":
    server_for(*sys.argv[2:]).run(show_banner=False, log_level="ERROR")
else:
    loaded = 0
    for each in sys.argv[3:]:
        with suppress(Exception):
            asyncio.run(server_for(each, sys.argv[2]).list_tools())
            loaded += 1
    print(loaded)
