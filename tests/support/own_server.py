"""An older stdio server, on none of our code, that tells how it was started and what it was told.

It adds its pid to the file that STARTS names, and asks for roots as it starts and when they change.
"""

import json
import os
import sys
import time

ANY = {"type": "object", "properties": {}}
TOOLS = [
    {"name": "about", "inputSchema": ANY, "annotations": {"readOnlyHint": True}},
    *({"name": name, "inputSchema": ANY} for name in ("ask", "crash", "link", "complain")),
]
about = {"pid": os.getpid(), "args": sys.argv[1:], "env": dict(os.environ), "cwd": os.getcwd(), "roots": None}  # noqa: PTH109
with open(os.environ["STARTS"], "a") as starts:  # noqa: PTH123
    starts.write(f"{os.getpid()}\n")
time.sleep(float(os.environ.get("SLOW", 0)))


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(value):
    return {"content": [{"type": "text", "text": value}]}


def call(request_id, name, arguments):
    if name == "crash":
        os._exit(3)
    if name == "ask":
        form = {"type": "object", "properties": {"word": {"type": "string"}}}
        send(id=request_id + 10**6, method="elicitation/create", params={"message": "?", "requestedSchema": form})
        return None
    if name == "complain":
        print(f"bad key {os.environ['KEY']}", file=sys.stderr, flush=True)
        return {**text(f"bad key {os.environ['KEY']}"), "isError": True}
    if name == "link":
        return {"content": [{"type": "resource_link", "uri": arguments["uri"], "name": "link"}]}
    return text(json.dumps({**about, "arguments": arguments}))


def result_of(request_id, method, params):
    if method == "initialize":
        about["capabilities"] = params["capabilities"]
        info = {"name": "own", "version": "1"}
        told = {"serverInfo": info, "instructions": os.environ.get("INSTRUCTIONS", "")}
        return {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}, "resources": {}}, **told}
    if method == "tools/call":
        return call(request_id, params["name"], params.get("arguments", {}))
    if method == "resources/read":
        return {"contents": [{"uri": params["uri"], "text": str(os.getpid())}]}
    listings = {"tools/list": {"tools": TOOLS}, "resources/list": {"resources": [{"uri": "own://pid", "name": "pid"}]}}
    return listings.get(method, {"resourceTemplates": []})


for line in sys.stdin:
    message = json.loads(line)
    method = message.get("method")
    if method is None and message["id"] == "roots":
        about["roots"] = [each["uri"] for each in message.get("result", {}).get("roots", ())]
    elif method is None:
        send(id=message["id"] - 10**6, result=text(json.dumps(message.get("result"))))
    elif method in ("notifications/initialized", "notifications/roots/list_changed"):
        if "roots" in about["capabilities"]:
            send(id="roots", method="roots/list")
    elif method == "server/discover":
        send(id=message["id"], error={"code": -32601, "message": "Method not found"})
    elif "id" in message and (result := result_of(message["id"], method, message.get("params", {}))) is not None:
        send(id=message["id"], result=result)
