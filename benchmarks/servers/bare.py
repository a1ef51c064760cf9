"""A read-and-reply loop that checks nothing: the ceiling for Python and for the benchmark's own client."""

import json
import sys

ANY_OTHER_RESULT = {
    "protocolVersion": "2025-11-25",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "bare", "version": "1"},
    "tools": [{"name": "add", "inputSchema": {"type": "object"}}],
}

for line in sys.stdin.buffer:
    request = json.loads(line)
    if request["method"] == "tools/call":
        arguments = request["params"]["arguments"]
        result = {"content": [{"type": "text", "text": str(arguments["a"] + arguments["b"])}]}
    else:
        result = ANY_OTHER_RESULT
    if "id" in request:
        sys.stdout.buffer.write(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}).encode() + b"\n")
        sys.stdout.buffer.flush()
