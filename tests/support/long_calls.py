"""A server in this process that is spoken to in raw JSON-RPC, and tools whose calls end when a test says so."""

import asyncio
import json
import queue
import threading
import time

from mcpbridge import Context, Question, ToolServer, tool
from mcpbridge.protocol.memory import MemoryLink
from tests.support.processes import PATIENCE, eventually
from tests.support.wire import Wire, envelope, post

EXTENSION = "io.modelcontextprotocol/tasks"
WITH_TASKS = {"extensions": {EXTENSION: {}}, "elicitation": {}}
ENDED = ("completed", "failed", "cancelled")


def accept(word):
    return {"action": "accept", "content": {"value": word}}


class MemoryWire(Wire):
    """Takes no process. `close` ends the connection, and with it the server."""

    def __init__(self, server, modern=False, capabilities=None, version="2025-11-25"):
        self._lines, self._loop = queue.Queue(), asyncio.new_event_loop()
        self._link = MemoryLink(self._lines.put, {}, lambda: None)
        self._thread = threading.Thread(target=self._serve, args=[server], daemon=True)
        self._thread.start()
        self._begin(modern, capabilities, version)

    def _serve(self, server):
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(server.serve_in_memory(self._link))

    def write_raw(self, data):
        self._loop.call_soon_threadsafe(self._link.unread.put_nowait, data)

    def read(self):
        return json.loads(self._lines.get(timeout=20 * PATIENCE))

    def next_request(self):
        """The next request from the server."""
        while not {"id", "method"} <= (message := self.read()).keys():
            assert "method" in message, message
        return message

    def close(self):
        if self._thread.is_alive():
            self.write_raw(None)
            self._thread.join(20)
        assert not self._thread.is_alive()


class HttpCaller:
    """A 2026-07-28 caller who declares tasks."""

    def __init__(self, url, token=None, capabilities=WITH_TASKS):
        self._url, self._capabilities = f"{url}/mcp", capabilities
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def request(self, method, /, **params):
        headers = {**self._headers, "Mcp-Name": params["taskId"]} if "taskId" in params else self._headers
        response = post(self._url, method, {"_meta": envelope(self._capabilities), **params}, headers)
        return json.loads(response.text.rpartition("data: ")[2])

    def call(self, name, /, **arguments):
        return self.request("tools/call", name=name, arguments=arguments)


def polled(caller, task_id, until=lambda task: task["status"] in ENDED):
    """The task, once it fits `until`."""
    seen = []

    def fits():
        seen.append(caller.request("tasks/get", taskId=task_id)["result"])
        return until(seen[-1])

    assert eventually(fits), seen[-1]
    return seen[-1]


def needs_input(task):
    return task["status"] == "input_required"


class Jobs:
    """Each call waits until `release` is set. `events` tells what the tools went through."""

    def __init__(self, task=True):
        self.release, self.events = threading.Event(), []

        async def released():
            try:
                while not self.release.is_set():
                    await asyncio.sleep(0.005)
            except asyncio.CancelledError:
                self.events.append("cancelled")
                raise

        @tool(task=task)
        async def count(context: Context, to: int = 3) -> int:
            self.events.append("began")
            context.progress(1, to, "Counting")
            await released()
            return to

        @tool(task=task)
        def grind(context: Context) -> str:
            self.events.append("began")
            context.progress(2, 5)
            while not context.cancelled and not self.release.is_set():
                time.sleep(0.005)
            self.events.append("cancelled" if context.cancelled else "finished")
            return "ground"

        @tool(task=task)
        async def interview(context: Context) -> str:
            self.events.append("began")
            await released()
            first, second = await context.elicit_async("First?", str), await context.elicit_async("Second?", str)
            return f"{first.data}+{second.data}"

        @tool(task=task)
        def survey(context: Context) -> str:
            replies = context.ask({name: Question.form(name, {"type": "object", "properties": {}}) for name in "ab"})
            return ",".join(f"{name}={reply['action']}" for name, reply in replies.items())

        @tool(task=task)
        async def crash() -> str:
            await released()
            raise RuntimeError("the disk is full")

        @tool(task=task)
        async def fill(size: int) -> str:
            return "x" * size

        @tool(task="required")
        async def insist() -> str:
            await released()
            return "insisted"

        @tool
        async def add(a: int, b: int) -> int:
            return a + b

        self.tools = [count, grind, interview, survey, crash, fill, insist, add]

    def server(self, **options):
        return ToolServer(self.tools, **options)

    def saw(self, *events):
        return eventually(lambda: self.events == list(events))
