"""A 2025-11-25 stdio server whose tools send what their caller spells out. Standard library only.

`send` sends each of its `messages`, `pause` seconds apart, and returns the answers to those that are requests.
A progress notification gets the call's own token.
"""

import json
import queue
import sys
import threading
import time

lock, replies = threading.Lock(), {}


def write(**message):
    with lock:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def send(call):
    arguments, answers = call["params"]["arguments"], []
    for message in arguments["messages"]:
        time.sleep(arguments.get("pause", 0))
        if message["method"] == "notifications/progress":
            message["params"]["progressToken"] = call["params"].get("_meta", {}).get("progressToken")
        reply = replies[message.get("id")] = queue.Queue()
        write(**message)
        if "id" in message:
            answers.append(reply.get())
    write(id=call["id"], result={"content": [], "structuredContent": {"answers": answers}})


for message in map(json.loads, sys.stdin):
    match message.get("method"):
        case "initialize":
            write(id=message["id"], result={"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}})
        case "tools/list":
            write(id=message["id"], result={"tools": [{"name": "send", "inputSchema": {"type": "object"}}]})
        case "tools/call":
            threading.Thread(target=send, args=[message], daemon=True).start()
        case None:
            replies[message["id"]].put({key: message[key] for key in message.keys() & {"result", "error"}})
        case _ if "id" in message:
            write(id=message["id"], error={"code": -32601, "message": "Method not found"})
