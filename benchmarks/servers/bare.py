"""A read-and-reply loop that checks nothing: the ceiling for Python and for the benchmark's own client."""

import json
import sys

for line in sys.stdin.buffer:
    request = json.loads(line)
    if request["method"] == "tools/call":
        arguments = request["params"]["arguments"]
        result = {"content": [{"type": "text", "text": str(arguments["a"] + arguments["b"])}]}
    else:
        result = {"tools": [{"name": "add"}]}
    if "id" in request:
        sys.stdout.buffer.write(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}).encode() + b"\n")
        sys.stdout.buffer.flush()
