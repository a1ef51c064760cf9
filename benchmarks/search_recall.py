"""Listing size and top-5 recall of tool search over five real servers.

Run `make peers`, then `python -m benchmarks.search_recall`.
"""

import asyncio
import json
import subprocess
import tempfile
from pathlib import Path

from mcpbridge import MCPToolset, SearchableToolset, StdioServerInfo, Toolset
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


def main() -> None:
    queries = json.loads(Path(__file__).with_name("search_queries.json").read_text())["queries"]
    with tempfile.TemporaryDirectory() as folder, real_servers(folder) as tools:
        if unknown := {name for _, *names in queries for name in names if name not in tools}:
            raise SystemExit(f"The servers have no {', '.join(sorted(unknown))}.")
        searchable = SearchableToolset(tools)
        print(f"listing before: {listing(tools)}\nlisting after:  {listing(searchable)}")
        first = top_five = 0
        for query, *wanted in queries:
            found = [tool.name for tool in asyncio.run(searchable.search_async(query, 5))]
            first += bool(set(found[:1]) & set(wanted))
            if set(found) & set(wanted):
                top_five += 1
            else:
                print(f"missed: {query!r} wanted {wanted[0]}")
    for label, hits in (("top-1", first), ("top-5", top_five)):
        print(f"{label} recall: {hits}/{len(queries)} = {hits / len(queries):.0%}")


if __name__ == "__main__":
    main()
