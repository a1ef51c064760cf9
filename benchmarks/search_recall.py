"""Listing size and top-5 recall of tool search over five real servers.

Run `make peers`, then `python -m benchmarks.search_recall`. To measure another set, give the path of a JSON file,
gzipped or not: `{"tools": [{"name", "description", "parameters"}], "queries": [[query, [right names]]]}`.
"""

import argparse
import gzip
import json
import subprocess
import tempfile
from itertools import islice
from pathlib import Path

from mcpbridge import MCPToolset, SearchableToolset, StdioServerInfo, Tool, Toolset
from mcpbridge.invoker.search.index import SearchIndex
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


def report(tools: list[Tool], queries: list[tuple[str, list[str]]]) -> None:
    unknown = {name for _, names in queries for name in names} - {tool.name for tool in tools}
    if unknown:
        raise SystemExit(f"There is no tool named {', '.join(sorted(unknown))}.")
    index = SearchIndex(tools)
    first = top_five = 0
    for query, wanted in queries:
        found = [tool.name for tool in islice(index.ranked(query), 5)]
        first += bool(set(found[:1]) & set(wanted))
        if set(found) & set(wanted):
            top_five += 1
        else:
            print(f"missed: {query!r} wanted {', '.join(wanted)}")
    for label, hits in (("top-1", first), ("top-5", top_five)):
        print(f"{label} recall: {hits}/{len(queries)} = {hits / len(queries):.1%}")


def measure_real_servers() -> None:
    queries = json.loads(Path(__file__).with_name("search_queries.json").read_text())["queries"]
    with tempfile.TemporaryDirectory() as folder, real_servers(folder) as tools:
        print(f"listing without search: {listing(tools)}\nlisting with search:    {listing(SearchableToolset(tools))}")
        report(list(tools), [(query, wanted) for query, *wanted in queries])


def measure_file(path: Path) -> None:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        data = json.load(file)
    tools = [Tool(each["name"], each["description"], each["parameters"], lambda **_: None) for each in data["tools"]]
    report(tools, data["queries"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path)
    path = parser.parse_args().file
    if path is None:
        measure_real_servers()
    else:
        measure_file(path)
