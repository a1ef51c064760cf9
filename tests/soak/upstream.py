"""A lean MCP server of either era, on any transport, that writes each token it runs to a ledger.

Standard library only, so that it starts fast and shares no fault with the SDK. SIGUSR1 makes it cut its next answer
in half, and SIGUSR2 makes it hang up on its next request. So does a call with `cut` set to "answer" or "request".
SIGHUP makes it stop waiting for the answers to its input requests.
"""

import argparse
import asyncio
import json
import os
import signal
import sys
import threading
import uuid
from contextlib import suppress
from itertools import count
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("name")
parser.add_argument("transport", choices=["stdio", "http", "sse"])
parser.add_argument("era", choices=["legacy", "modern"])
parser.add_argument("ledger")
parser.add_argument("--port", type=int)
parser.add_argument("--sockets", type=Path, help="a folder that holds a file for each open connection")
parser.add_argument("--cross", action="store_true", help="a planted fault: now and then, use the last call's token")
parser.add_argument("--credentials", help="a second ledger: each call's token, a credential it came with, and our pid")
options = parser.parse_args()

MODERN = options.era == "modern"
LEDGER = os.open(options.ledger, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
CREDENTIALS = options.credentials and os.open(options.credentials, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
CAPABILITIES = {"tools": {"listChanged": True}}
UNCACHED = {"ttlMs": 0, "cacheScope": "private"} if MODERN else {}
FORM = {"type": "object", "properties": {"token": {"type": "string"}}, "required": ["token"]}
TOOLS = [{"name": name, "description": "Returns its token.", "inputSchema": FORM} for name in ("work", "ask")]
STREAM = b"Content-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n"
armed = set()
numbers = count(1)
last_token = None
sessions = {}
awaited_answers = set()


def fires(fault):
    was_armed = fault in armed
    armed.discard(fault)
    return was_armed


def stop_waiting():
    for reply in awaited_answers:
        if not reply.done():
            reply.set_result({"error": {"message": "Nobody answered."}})


def record(line):
    os.write(LEDGER, f"{line}\n".encode())


def record_credential(token, credential):
    if CREDENTIALS:
        os.write(CREDENTIALS, f"{token} {credential} {options.name}:{os.getpid()}\n".encode())


def bearer(headers):
    return headers.get("authorization", "none").removeprefix("Bearer ")


def spoken(token):
    global last_token
    before, last_token = last_token, token
    return before if options.cross and before and next(numbers) % 5 == 0 else token


class Session:
    """`send` is where the messages about one request go."""

    def __init__(self, credential):
        self.running, self.questions, self.credential = {}, {}, credential

    def take(self, message, send, headers=None):
        method = message.get("method")
        if method == "tools/call":  # the session's own, and the request's if that is another
            for credential in {self.credential, self.credential if headers is None else bearer(headers)}:
                record_credential(message["params"]["arguments"]["token"], credential)
        if method is None:
            if (question := self.questions.get(message["id"])) and not question.done():
                question.set_result(message)
        elif "id" in message:
            self.running[message["id"]] = task = asyncio.create_task(self._answer(message, send))
            task.add_done_callback(lambda _: self.running.pop(message["id"], None))
            return task
        elif method == "notifications/cancelled" and (task := self.running.get(message["params"]["requestId"])):
            task.cancel()  # and, as the protocol asks, no answer follows
        return None

    async def _answer(self, request, send):
        result = await self._result(request["method"], request, send)
        if result is None:
            send({"id": request["id"], "error": {"code": -32601, "message": "Method not found"}})
        else:
            send({"id": request["id"], "result": {"resultType": "complete", **result} if MODERN else result})

    async def _result(self, method, request, send):
        if method == "tools/call":
            return await self._call(request["params"], send)
        if method == "tools/list":
            return {"tools": TOOLS, **UNCACHED}
        if not MODERN:
            info = {"name": options.name, "version": "1"}
            hello = {"protocolVersion": "2025-11-25", "capabilities": CAPABILITIES, "serverInfo": info}
            return {"initialize": hello, "ping": {}}.get(method)
        if method == "subscriptions/listen":
            meta = {"io.modelcontextprotocol/subscriptionId": request["id"]}
            params = {"_meta": meta, "notifications": request["params"]["notifications"]}
            send({"method": "notifications/subscriptions/acknowledged", "params": params})
            await asyncio.Future()
        if method == "server/discover":
            return {"supportedVersions": ["2026-07-28"], "capabilities": CAPABILITIES, **UNCACHED}
        return None

    async def _call(self, params, send):
        arguments = params["arguments"]
        token = arguments["token"]
        if params["name"] == "ask":
            return await self._ask(token, params, send)
        record(token)
        if "cut" in arguments:
            armed.add(arguments["cut"])
        if (watcher := params.get("_meta", {}).get("progressToken")) is not None:
            progress = {"progressToken": watcher, "progress": 1, "message": token}
            send({"method": "notifications/progress", "params": progress})
        if seconds := arguments.get("seconds"):
            try:
                await asyncio.sleep(seconds)
            except asyncio.CancelledError:
                record(f"{token} cancelled")
                raise
        return text(spoken(token) + " " * arguments.get("padding", 0))

    async def _ask(self, token, params, send):
        """Returns the token that the caller answered with."""
        question = {"method": "elicitation/create", "params": {"message": spoken(token), "requestedSchema": FORM}}
        if MODERN and "inputResponses" not in params:
            record(f"{token} asked")
            return {"resultType": "input_required", "inputRequests": {"q": question}, "requestState": token}
        record(token)
        if MODERN:
            return text(params["inputResponses"]["q"]["content"]["token"])
        self.questions[number := f"q{next(numbers)}"] = reply = asyncio.get_running_loop().create_future()
        awaited_answers.add(reply)
        try:
            send({"id": number, **question})
            answer = await reply
        finally:
            del self.questions[number]
            awaited_answers.remove(reply)
        if "error" in answer:
            return {**text(answer["error"]["message"]), "isError": True}
        return text(answer["result"]["content"]["token"])


def text(value):
    return {"content": [{"type": "text", "text": value}]}


def encoded(message):
    return json.dumps({"jsonrpc": "2.0", **message}).encode()


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def event(message):
    invites_resuming = options.transport == "http" and not MODERN
    label = b"id: %d\nretry: 100\n" % next(numbers) if invites_resuming else b""
    return chunk(label + b"event: message\ndata: " + encoded(message) + b"\n\n")


def write(writer, data, message=()):
    if writer.is_closing():
        return
    if "result" in message and fires("answer"):
        writer.write(data[: -len(encoded(message)) // 2])
        writer.transport.abort()
    else:
        writer.write(data)


def head(status, headers=b"Content-Length: 0\r\n"):
    return b"HTTP/1.1 %d Status\r\n%s\r\n" % (status, headers)


async def serve_stdio():
    def send(message):
        line = encoded(message) + b"\n"
        is_cut = "result" in message and fires("answer")
        sys.stdout.buffer.write(line[: len(line) // 2] if is_cut else line)
        sys.stdout.buffer.flush()
        if is_cut:
            os._exit(3)

    reader, session = asyncio.StreamReader(), Session(os.environ.get("KEY"))
    loop = asyncio.get_running_loop()

    def read():  # on a thread, since Windows' loop cannot watch an ordinary pipe
        while data := os.read(0, 65536):
            loop.call_soon_threadsafe(reader.feed_data, data)
        loop.call_soon_threadsafe(reader.feed_eof)

    threading.Thread(target=read, daemon=True).start()
    while (line := await reader.readline()).endswith(b"\n") and not fires("request"):
        session.take(json.loads(line), send)
    os._exit(0)


async def serve_connection(reader, writer):
    running = None
    if options.sockets:
        mark = options.sockets / uuid.uuid4().hex
        mark.touch()
    with suppress(OSError, EOFError):
        while True:
            start, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            if fires("request"):
                break
            headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
            body = await reader.readexactly(int(headers.get("content-length", 0)))
            verb, path, _ = start.split()
            route = route_sse if options.transport == "sse" else route_http
            if path.startswith("/work/"):
                route = route_rest
            running = route(verb, path, headers, json.loads(body or "{}"), writer)
    writer.transport.abort()
    if options.sockets:
        mark.unlink()
    if running and MODERN:
        running.cancel()


def route_rest(verb, path, headers, message, writer):
    record(token := path.removeprefix("/work/"))
    record_credential(token, bearer(headers))
    write(writer, head(200, b"Content-Type: text/plain\r\nContent-Length: %d\r\n" % len(token)) + token.encode())


def route_sse(verb, path, headers, message, writer):
    if verb == "GET":
        sessions[path := f"/messages/{uuid.uuid4().hex}"] = Session(bearer(headers)), writer
        write(writer, head(200, STREAM) + chunk(f"event: endpoint\ndata: {path}\n\n".encode()))
    elif path in sessions:
        session, stream = sessions[path]
        session.take(message, lambda reply: write(stream, event(reply), reply), headers)
        write(writer, head(202))
    else:
        write(writer, head(404))


def route_http(verb, path, headers, message, writer):
    key, streaming = headers.get("mcp-session-id"), False
    if message.get("method") == "initialize":
        sessions[key := uuid.uuid4().hex] = Session(bearer(headers))
    named = f"Mcp-Session-Id: {key}\r\n".encode() if key else b""

    def send(reply):
        nonlocal streaming
        is_last = "method" not in reply
        if is_last and not streaming:
            body = encoded(reply)
            data = head(200, named + b"Content-Type: application/json\r\nContent-Length: %d\r\n" % len(body)) + body
        else:
            data = (b"" if streaming else head(200, named + STREAM)) + event(reply) + chunk(b"") * is_last
        streaming = True
        write(writer, data, reply)

    session = Session(bearer(headers)) if MODERN else sessions.get(key)
    if session is None or "last-event-id" in headers:
        write(writer, head(404 if key else 400))
    elif verb == "GET":
        write(writer, head(200, STREAM))
    elif verb == "DELETE":
        del sessions[key]
        write(writer, head(200))
    elif task := session.take(message, send, headers):
        return task
    else:
        write(writer, head(202))
    return None


async def main():
    if sys.platform != "win32":
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGUSR1, armed.add, "answer")
        loop.add_signal_handler(signal.SIGUSR2, armed.add, "request")
        loop.add_signal_handler(signal.SIGHUP, stop_waiting)
    if options.transport == "stdio":
        await serve_stdio()
    await asyncio.start_server(serve_connection, "127.0.0.1", options.port, backlog=1024)
    await asyncio.to_thread(sys.stdin.read)  # so that it ends with whoever started it
    os._exit(0)


asyncio.run(main())
