"""A 2025-11-25 stdio server whose answers are spelled out, for faults that no SDK would commit.

The argument is JSON: {method or tool name: raw line}. In a line,
$ID stands for the request's id and \\xff for that byte.
"""

import json
import sys

script = json.loads(sys.argv[1])
hello = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}
tools = [{"name": name, "inputSchema": {"type": "object"}} for name in script if "/" not in name]
results = {"initialize": hello, "tools/list": {"tools": tools}}

for line in sys.stdin.buffer:
    request = json.loads(line)
    if "id" not in request:
        continue
    key = request["params"]["name"] if request["method"] == "tools/call" else request["method"]
    body = {"result": results[key]} if key in results else {"error": {"code": -32601, "message": "Method not found"}}
    answer = script.get(key) or json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}) + "\n"
    sys.stdout.buffer.write(answer.replace("$ID", str(request["id"])).encode().replace(b"\\xff", b"\xff"))
    sys.stdout.buffer.flush()
    if not answer.endswith("\n"):
        break
