"""A caller's connection to a gateway, in raw JSON-RPC on each transport: lean, and able to misbehave."""

import asyncio
import json
import time
from contextlib import suppress
from itertools import count

from tests.support.wire import CLIENT, envelope

CAPABILITIES = {"elicitation": {"form": {}}}
LONGEST_LINE = 8 << 20
REUSE_SECONDS = 2
"""Well short of the time after which a server closes an idle connection."""


class BadWire(Exception):
    """The gateway said something that the protocol does not allow."""


LOST = (OSError, EOFError)


class Link:
    """`caller.hear(message)` gets each notification and question, and returns the answer to a question."""

    def __init__(self, caller, modern):
        self.caller, self.modern = caller, modern
        self.dropped = False
        self.reading = asyncio.Event()
        self.reading.set()
        self._ids = count(1)  # every link uses the same ids, so a mix-up cannot hide behind an unknown one
        self._tasks = set()

    async def open(self):
        if self.modern:
            await self.request("server/discover", {})
        else:
            hello = {"protocolVersion": "2025-11-25", "capabilities": CAPABILITIES, "clientInfo": CLIENT}
            await self.request("initialize", hello)
            await self.send({"method": "notifications/initialized"})

    async def request(self, method, params):
        """The response. Cancelling this cancels the request, in the way of the transport and the era."""
        if self.dropped:
            raise ConnectionAbortedError
        if self.modern:
            params = {**params, "_meta": {**envelope(CAPABILITIES), **params.get("_meta", {})}}
        message = {"id": next(self._ids), "method": method, "params": params}
        try:
            return await self._exchange(message)
        except asyncio.CancelledError:
            self._cancel(message["id"])
            raise

    def _cancel(self, request_id):
        self._spawn(self.send({"method": "notifications/cancelled", "params": {"requestId": request_id}}))

    def _hear(self, message):
        if (answer := self.caller.hear(message)) is not None:
            self._spawn(self.send({"id": message["id"], "result": answer}))

    def _spawn(self, work):
        def ended(task):
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()) and not self.dropped:
                self.caller.book.violation("broken", f"{self.caller.name}: {error!r}")

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(ended)

    def drop(self):
        """Vanish without a word."""
        self.dropped = True
        self.reading.set()

    def rest(self):
        """Close what is idle."""


class _Multiplexed(Link):
    """All answers come on one stream."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._waiting, self._cancelled = {}, set()
        self._has_ended = False

    async def _exchange(self, message):
        if self._has_ended:
            raise ConnectionResetError("the stream has ended")
        self._waiting[message["id"]] = answer = asyncio.get_running_loop().create_future()
        try:
            self._spawn(self.send(message))
            return await answer
        finally:
            del self._waiting[message["id"]]

    def _cancel(self, request_id):
        self._cancelled.add(request_id)
        super()._cancel(request_id)

    async def _follow(self, messages):
        try:
            async for message in messages:
                if "method" in message:
                    self._hear(message)
                elif (answer := self._waiting.get(message["id"])) and not answer.done():
                    answer.set_result(message)
                elif message["id"] not in self._cancelled and not (answer and answer.cancelled()):
                    self.caller.book.violation("crossed", f"{self.caller.name} got an unasked {str(message)[:200]}")
        finally:
            self._has_ended = True
            for answer in self._waiting.values():
                if not answer.done():
                    answer.set_exception(ConnectionResetError("the stream ended"))


class StdioLink(_Multiplexed):
    def __init__(self, caller, modern, process):
        super().__init__(caller, modern)
        self._process = process
        self._spawn(self._follow(self._lines()))

    async def _lines(self):
        while await self.reading.wait() and (line := await self._process.stdout.readline()):
            yield json.loads(line)

    async def send(self, message):
        if not self.dropped:
            self._process.stdin.write(_encoded(message) + b"\n")

    async def cut(self, params):
        """Half a message, and then the end of its line."""
        self._process.stdin.write(_encoded({"method": "tools/call", "params": params})[:-9] + b"\n")

    def drop(self):
        super().drop()
        self._process.stdin.close()


class _OverHttp(Link):
    def __init__(self, caller, modern, port):
        super().__init__(caller, modern)
        self._port, self._idle, self._busy = port, [], set()
        self.authorization = {}

    async def _connect(self):
        if self._idle and time.monotonic() - self._idle[-1][2] < REUSE_SECONDS:
            reader, writer, _ = self._idle.pop()
        else:
            self.rest()
            reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
        if self.dropped:
            writer.transport.abort()
            raise ConnectionAbortedError
        return reader, writer

    def _request_bytes(self, verb, path, headers, message):
        body = _encoded(message) if message else b""
        always = {"Host": f"127.0.0.1:{self._port}", "Accept": "application/json, text/event-stream"}
        headers = {**always, "Content-Type": "application/json", "Content-Length": len(body), **headers}
        headers |= self.authorization
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"{verb} {path} HTTP/1.1\r\n{lines}\r\n".encode() + body

    async def _http(self, verb, path, headers, message=None):
        """Yields the response's headers, then its JSON body or the data of each event."""
        reader, writer = await self._connect()
        self._busy.add(writer)
        try:
            writer.write(self._request_bytes(verb, path, headers, message))
            start, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            got = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
            if int(start.split()[1]) >= 400:
                raise BadWire(f"{verb} {path}: {start} {await reader.read(300)}")
            answered_at = time.monotonic()
            yield got
            await self.reading.wait()
            if "content-length" in got:
                yield await reader.readexactly(int(got["content-length"]))
            else:
                async for data in self._events(reader):
                    yield data
        except BaseException:
            writer.transport.abort()
            raise
        finally:
            self._busy.discard(writer)
        self._idle.append((reader, writer, answered_at))

    async def _events(self, reader):
        rest = b""
        while await self.reading.wait():
            size = int(await reader.readuntil(b"\r\n"), 16)
            *lines, rest = (rest + (await reader.readexactly(size + 2))[:-2]).split(b"\n")
            if not size:
                return
            for line in lines:
                if line.startswith(b"data: ") and (data := line[6:].strip()):
                    yield data

    async def send(self, message):
        async for _ in self._http("POST", *self._address(message), message):
            pass

    async def cut(self, params):
        """Most of a request, and then the end of its connection."""
        message = {"id": next(self._ids), "method": "tools/call", "params": params}
        _, writer = await self._connect()
        writer.write(self._request_bytes("POST", *self._address(message), message)[:-9])
        writer.close()

    def rest(self):
        while self._idle:
            self._idle.pop()[1].close()

    def drop(self):
        super().drop()
        self.rest()
        for writer in self._busy:
            writer.transport.abort()


class HttpLink(_OverHttp):
    session = None

    async def open(self):
        await super().open()
        self._spawn(self._listen())

    async def _listen(self):
        if self.modern:
            await self.request("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
        else:
            await self._read(self._http("GET", *self._address({})))

    def _address(self, message):
        if not self.modern:
            known = {"Mcp-Session-Id": self.session, "MCP-Protocol-Version": "2025-11-25"}
            return "/mcp", known if self.session else {}
        named = {"Mcp-Name": name} if (name := message["params"].get("name")) else {}
        return "/mcp", {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": message["method"], **named}

    async def _exchange(self, message):
        answers = await self._read(self._http("POST", *self._address(message), message))
        if [answer["id"] for answer in answers] != [message["id"]]:
            raise BadWire(f"request {message['id']} got {str(answers)[:200]}")
        return answers[0]

    async def _read(self, response):
        self.session = (await anext(response)).get("mcp-session-id", self.session)
        answers = []
        async for data in response:
            message = json.loads(data)
            self._hear(message) if "method" in message else answers.append(message)
        return answers

    def _cancel(self, request_id):
        if not self.modern:  # since 2026-07-28, closing the response says it
            super()._cancel(request_id)

    async def expire(self):
        """End a dropped link's session, as the gateway would after its idle time."""
        if self.session:
            other = HttpLink(self.caller, False, self._port)
            with suppress(BadWire):  # it has done so already
                async for _ in other._http("DELETE", *self._address({})):
                    pass
            other.drop()


class SseLink(_OverHttp, _Multiplexed):
    async def open(self):
        events = self._http("GET", "/sse", {})
        await anext(events)
        self._path = (await anext(events)).decode()
        self._spawn(self._follow(json.loads(data) async for data in events))
        await super().open()

    def _address(self, message):
        return self._path, {}


def _encoded(message):
    return json.dumps({"jsonrpc": "2.0", **message}).encode()
