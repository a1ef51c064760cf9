"""Listing size and top-5 recall of tool search over five real servers.

Run `make peers`, then `python -m benchmarks.search_recall`. To measure another set, give the path of a JSON file,
gzipped or not: `{"tools": [{"name", "description", "parameters"}], "queries": [[query, [right names]]]}`.
"""

import argparse
import asyncio
import gzip
import json
import subprocess
import tempfile
import time
from pathlib import Path

from mcpbridge import MCPToolset, SearchableToolset, StdioServerInfo, Tool, Toolset
from tests.support.peers import node_program, python_server


def real_servers(folder: str) -> Toolset:
    subprocess.run(["git", "init", "--quiet", folder], check=True)
    commands = {
        "everything": node_program("server-everything"),
        "files": node_program("server-filesystem", folder),
        "memory": node_program("server-memory"),
        "git": python_server("git", "--repository", folder),
        "time": python_server("time"),
    }
    return Toolset(
        MCPToolset(StdioServerInfo(command[0], command[1:]), prefix=f"{name}__") for name, command in commands.items()
    )


def listing(tools: Toolset) -> str:
    size = len(json.dumps([tool.tool_spec for tool in tools], separators=(",", ":")))
    return f"{len(tools)} tools, {size} bytes"


async def searched(tools: list[Tool], queries: list[str], embeddings: bool | str) -> list[list[str]]:
    async with SearchableToolset(tools, embeddings=embeddings) as search:
        began = time.perf_counter()
        await search.wait_indexed()
        indexed = time.perf_counter()
        rankings = [[tool.name for tool in await search.search_async(query, 5)] for query in queries]
    each = (time.perf_counter() - indexed) / len(queries)
    print(f"{len(tools)} tools indexed in {indexed - began:.2f} s; a search takes {each * 1000:.1f} ms")
    return rankings


def report(tools: list[Tool], queries: list[tuple[str, list[str]]], embeddings: bool | str) -> None:
    unknown = {name for _, names in queries for name in names} - {tool.name for tool in tools}
    if unknown:
        raise SystemExit(f"There is no tool named {', '.join(sorted(unknown))}.")
    rankings = asyncio.run(searched(tools, [query for query, _ in queries], embeddings))
    first = top_five = 0
    for (query, wanted), found in zip(queries, rankings, strict=True):
        first += bool(set(found[:1]) & set(wanted))
        if set(found) & set(wanted):
            top_five += 1
        else:
            print(f"missed: {query!r} wanted {', '.join(wanted)}")
    for label, hits in (("top-1", first), ("top-5", top_five)):
        print(f"{label} recall: {hits}/{len(queries)} = {hits / len(queries):.1%}")


def measure_real_servers(embeddings: bool | str) -> None:
    queries = json.loads(Path(__file__).with_name("search_queries.json").read_text())["queries"]
    with tempfile.TemporaryDirectory() as folder, real_servers(folder) as tools:
        print(f"listing without search: {listing(tools)}\nlisting with search:    {listing(SearchableToolset(tools))}")
        report(list(tools), [(query, wanted) for query, *wanted in queries], embeddings)


def measure_file(path: Path, embeddings: bool | str) -> None:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        data = json.load(file)
    tools = [Tool(each["name"], each["description"], each["parameters"], lambda **_: None) for each in data["tools"]]
    report(tools, data["queries"], embeddings)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument(
        "--embeddings", nargs="?", const=True, default=False, metavar="MODEL", help="rank by meaning too"
    )
    options = parser.parse_args()
    if options.file is None:
        measure_real_servers(options.embeddings)
    else:
        measure_file(options.file, options.embeddings)
