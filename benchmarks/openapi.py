"""Real OpenAPI descriptions, beside FastMCP. They are only listed, with a loopback base URL where nothing listens."""

import gzip
import json
import logging
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import yaml

from mcpbridge import MCPBridgeError, OpenAPIToolset
from mcpbridge.core.schema.reshaping import follow_pointer
from tests.support.gitea import GITHUB, examples, gitea
from tests.support.peers import PEERS
from tests.support.processes import CLI, free_port, run
from tests.support.wire import Wire

FASTMCP = [PEERS / "fastmcp" / "bin" / "python", Path(__file__).parent / "servers" / "fastmcp_openapi.py"]
METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")
TIME, MEMORY, BYTES = (f"GitHub's API: {each}" for each in ("start to first listing, ms", "memory, MB", "listing, kB"))


def nowhere():
    return f"http://127.0.0.1:{free_port()}"


def operations_in(path):
    """Counted without the reader that is measured."""
    data = path.read_bytes()
    document = json.loads(data) if path.suffix == ".json" else yaml.load(data, yaml.CBaseLoader)
    items = (document.get("paths") or {}).values()
    items = [follow_pointer(document, item["$ref"]) if "$ref" in item else item for item in items]
    return sum(key in METHODS for item in items for key in item)


def accounted_for(path):
    """How many operations a description has, how many are tools, and how many are named in a warning instead."""
    with OpenAPIToolset(path, base_url=nowhere()) as tools:
        return operations_in(path), len(tools), sum(each.startswith("Skipped") for each in tools.catalog.warnings)


def openapi():
    commands = {
        "mcpbridge": [*CLI, "serve", GITHUB, "--base-url", nowhere()],
        "FastMCP": [*FASTMCP, "serve", GITHUB, nowhere()],
    }
    for name, command in commands.items():
        started = time.perf_counter()
        with Wire(command) as wire:
            tools = wire.tools()
            yield TIME, "2025", name, (time.perf_counter() - started) * 1e3
            yield MEMORY, "2025", name, psutil.Process(wire.process.pid).memory_info().rss / 2**20
        assert len(tools) == operations_in(GITHUB)
        yield BYTES, "2025", name, len(json.dumps(list(tools.values()), separators=(",", ":"))) / 1e3


def report_loading(more):
    """`more` are the paths of further descriptions, which may be gzipped. FastMCP is not tried on those."""
    logging.getLogger("mcpbridge").setLevel(logging.ERROR)
    print(
        "\n| Description | Operations | Tools | Named in a warning | Files that load | In FastMCP |\n"
        + "|---" * 6
        + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        with gitea() as (url, _):
            (own := Path(folder, "gitea.json")).write_bytes(httpx.get(f"{url}/swagger.v1.json").content)
        for name, paths in {"Gitea": [own], "Examples": examples()}.items():
            _report_row(name, paths, run(*FASTMCP, "count", nowhere(), *paths).stdout.strip())
        for path in more:
            if path.suffix == ".gz":
                packed, path = path, Path(folder, path.stem)
                path.write_bytes(gzip.decompress(packed.read_bytes()))
            _report_row(path.name, [path], "not tried")


def _report_row(name, paths, theirs):
    counts = []
    for path in paths:
        with suppress(MCPBridgeError):
            counts.append(accounted_for(path))
    operations, tools, warned = (sum(each[column] for each in counts) for column in range(3))
    missed = "" if len(counts) == len(paths) and tools + warned == operations else ", MISSED"
    print(f"| {name} | {operations} | {tools} | {warned} | {len(counts)} of {len(paths)}{missed} | {theirs} |")
