"""How one session asks for tasks and hears of them, in the 2026-07-28 extension's way or in 2025-11-25's."""

import itertools
from collections import deque
from collections.abc import Awaitable, Callable, Collection

from mcp import MCPError
from mcp_types import MISSING_REQUIRED_CLIENT_CAPABILITY

from mcpbridge.client.connection.dispatcher import OnProgress
from mcpbridge.core.callers import UpstreamTasks
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ToolInvocationError
from mcpbridge.tasks.designs import EXTENSION, LISTS_TASK_SUPPORT, TASK_ID_META, WAIT_TOOL, task_support

NOTIFICATIONS = frozenset({"notifications/progress", "notifications/tasks", "notifications/tasks/status"})
Send = Callable[[str, Json, OnProgress | None, Json | None, str], Awaitable[Json]]
Listener = Callable[[str, Json], None]


class SessionTasks:
    """`send` is the session's `request`."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._modern = False
        self.are_offered = False
        self.are_unlisted = False
        """Whether any call may become a task, with no tool saying so."""
        self._is_ours = False
        self._support: dict[str, str | None] = {}
        self._numbers = itertools.count(1)
        self._listeners: dict[str, Listener] = {}
        self._unheard: deque[tuple[str, str, Json]] = deque(maxlen=64)
        """Notifications can come with the answer that names their task, before anyone listens."""

    def agree(self, capabilities: Json, *, modern: bool) -> None:
        self._modern = modern
        path = ("extensions", EXTENSION) if modern else ("tasks", "requests", "tools", "call")
        self.are_offered = _has(capabilities, *path)
        mark = ("extensions", LISTS_TASK_SUPPORT) if modern else ("experimental", TASK_ID_META)
        self._is_ours = _has(capabilities, *mark)
        self.are_unlisted = self.are_offered and modern and not self._is_ours

    def for_listing(self, capabilities: Json) -> Json:
        """What a listing declares. A server may describe its tools otherwise to a client without tasks."""
        return _declaring(capabilities) if self.are_offered else capabilities

    def note_tools(self, definitions: list[Json]) -> None:
        self._support = {each["name"]: task_support(each) for each in definitions if "execution" in each}

    def warnings(self, names: Collection[str]) -> list[str]:
        """One for each of those tools that requires what its server does not offer."""
        if self.are_offered:
            return []
        fix = "If it has them in 2025-11-25, set protocol to legacy."
        if not self._modern:
            fix = "If protocol is set to legacy, remove that."
        return [
            f"Calls to {name!r} are likely to fail: it requires a task, and the server offers none in this protocol "
            f"version. {fix}"
            for name, support in self._support.items()
            if support == "required" and name in names
        ]

    async def request(
        self,
        wanted: UpstreamTasks,
        method: str,
        params: Json,
        on_progress: OnProgress | None,
        capabilities: Json | None,
        call_id: str,
    ) -> Json:
        """As the session's `request`. A new task comes as the extension has it, with `resultType: "task"`."""
        if method != "tools/call":
            if method.startswith("tasks/"):
                on_progress, capabilities = None, _declaring(capabilities)
            return await self._send(method, params, on_progress, capabilities, call_id)
        if self._is_asked_for(params["name"], wanted):
            return await self._call_as_task(params, on_progress, capabilities, call_id)
        if wanted == "always":
            reason = "it cannot run as a task" if self.are_offered else "its server offers no tasks"
            raise ToolInvocationError(f"Tool {params['name']!r} did not run: {reason}. Use invoke.")
        try:
            result = await self._send(method, params, on_progress, capabilities, call_id)
        except MCPError as error:
            if not self._modern or not _asks_for_extension(error):
                raise
        else:
            return self._as_task_if_detached(params["name"], result)
        # That refusal is the only way in which the extension says that a tool requires tasks.
        self._support[params["name"]] = "required"
        return await self._call_as_task(params, on_progress, capabilities, call_id)

    def _as_task_if_detached(self, name: str, result: Json) -> Json:
        """A program must not take the text of `detach_after` for a result. Another maker's proxy only passes it on."""
        task_id = result.get("_meta", {}).get(TASK_ID_META)
        # Whoever calls wait_for_task has the id already, and giving up that wait must not cancel the task.
        if not isinstance(task_id, str) or not self._is_ours or name == WAIT_TOOL:
            return result
        return {"resultType": "task", "modern": self._modern, "taskId": task_id}

    def _is_asked_for(self, name: str, wanted: UpstreamTasks) -> bool:
        if not self.are_offered:
            return False
        support = self._support.get(name)
        return support == "required" or (wanted != "required" and (self._modern or support == "optional"))

    async def _call_as_task(
        self, params: Json, on_progress: OnProgress | None, capabilities: Json | None, call_id: str
    ) -> Json:
        if self._modern:
            return await self._send("tools/call", params, on_progress, _declaring(capabilities), call_id)
        # This token lasts as long as the task, and the dispatcher's only as long as the request.
        token = f"task-{next(self._numbers)}"
        params = {**params, "task": {}, "_meta": {**params.get("_meta", {}), "progressToken": token}}
        result = await self._send("tools/call", params, None, None, call_id)
        if result.get("resultType") == "task":
            result["progressToken"] = token
        return result

    def listen(self, keys: Collection[str], listener: Listener) -> Callable[[], None]:
        """Hear the notifications for a task's id and its progress token. Returns the way to stop."""

        def stop() -> None:
            for key in keys:
                if self._listeners.get(key) is listener:
                    del self._listeners[key]

        self._listeners.update(dict.fromkeys(keys, listener))
        for unheard in [each for each in self._unheard if each[0] in keys]:
            self._unheard.remove(unheard)
            listener(*unheard[1:])
        return stop

    def notify(self, method: str, params: Json) -> None:
        """They name the server's own task, so none is passed on as it is."""
        key = params.get("progressToken" if method == "notifications/progress" else "taskId")
        if not isinstance(key, str) or self._modern:
            return
        if key in self._listeners:
            self._listeners[key](method, params)
        elif self.are_offered:
            self._unheard.append((key, method, params))


def _has(holder: object, *path: str) -> bool:
    for key in path:
        if not isinstance(holder, dict):
            return False
        holder = holder.get(key)
    return holder is not None and holder is not False


def _declaring(capabilities: Json | None) -> Json:
    capabilities = capabilities or {}
    return {**capabilities, "extensions": {**capabilities.get("extensions", {}), EXTENSION: {}}}


def _asks_for_extension(error: MCPError) -> bool:
    is_about_tasks = _has(error.data, "requiredCapabilities", "extensions", EXTENSION)
    return error.code == MISSING_REQUIRED_CLIENT_CAPABILITY and is_about_tasks
