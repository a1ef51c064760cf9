"""A 2026-07-28 caller of tasks, in raw JSON-RPC, and what the tools of task_tools.py leave behind."""

from pathlib import Path

from tests.support.processes import eventually
from tests.support.wire import envelope, post

TASK_TOOLS = Path(__file__).with_name("task_tools.py")
WITH_TASKS = {"elicitation": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}}


class TaskCaller:
    def __init__(self, url, token, capabilities=WITH_TASKS):
        self.url, self.token, self.capabilities = url, token, capabilities

    def without_tasks(self):
        return TaskCaller(self.url, self.token, {})

    def request(self, method, **params):
        headers = {"Authorization": f"Bearer {self.token}", "Mcp-Name": params.get("taskId") or params["name"]}
        return post(f"{self.url}/mcp", method, {**params, "_meta": envelope(self.capabilities)}, headers).json()

    def call(self, name, **arguments):
        return self.request("tools/call", name=name, arguments=arguments)

    def begin(self, name, **arguments):
        reply = self.call(name, **arguments)
        assert "taskId" in reply.get("result", ()), reply
        return reply["result"]["taskId"]

    def get(self, task_id):
        reply = self.request("tasks/get", taskId=task_id)
        return reply.get("result", reply)

    def until(self, task_id, **expected):
        """The task, once it has these fields."""
        seen = []
        assert eventually(lambda: seen.append(self.get(task_id)) or expected.items() <= seen[-1].items(), 40), seen[-1]
        return seen[-1]

    def outcome(self, task_id):
        return self.until(task_id, status="completed")["result"]["content"][0]["text"]


class Work:
    """The folder of one call."""

    def __init__(self, folder):
        folder.mkdir()
        self.folder = str(folder)

    def log(self, name):
        path = Path(self.folder, name)
        return path.read_text() if path.exists() else ""

    def has_logged(self, name, replicas):
        return eventually(lambda: self.log(name) == replicas, 40)

    def finish(self):
        Path(self.folder, "go").touch()
