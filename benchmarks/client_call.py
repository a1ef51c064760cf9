"""Prints the median microseconds of one sync call through a toolset: client_call.py (ours | haystack) COMMAND..."""

import json
import statistics
import sys
import time

which, command, *arguments = sys.argv[1:]
if which == "ours":
    from mcpbridge import MCPToolset, StdioServerInfo
else:
    from haystack_integrations.tools.mcp import MCPToolset, StdioServerInfo

toolset = MCPToolset(StdioServerInfo(command=command, args=arguments))
toolset.warm_up()
add = next(tool for tool in toolset if tool.name == "add")
times = []
for number in range(1100):
    started = time.perf_counter()
    result = add.invoke(a=number, b=1)
    times.append(time.perf_counter() - started)
    assert (result if which == "ours" else int(json.loads(result)["content"][0]["text"])) == number + 1, result
toolset.close()
print(statistics.median(times[100:]) * 1e6)
