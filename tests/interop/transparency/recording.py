"""Running a script directly or through a gateway, and reading what passed each end as raw JSON."""

import json
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.interop.transparency.scripts import POLLING, VARYING
from tests.support.peers import NODE, NODE_MODULES, entry
from tests.support.processes import CLI, run

HERE = Path(__file__).parent
SERVER_NAME = "peer"
PREFIX = f"{SERVER_NAME}__"
_LATE = "It is still starting."
"""On a busy machine a server may miss the first listing's deadline. The next run finds its listing in the cache."""
_VARYING_TEXT = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d+(\.\d+)?|\b[AP]M\b|\b[A-Z][a-z]+day\b")


@dataclass
class Recording:
    """At each end, the messages by sender and method, in order. A request holds its `answer`, and its `progress`."""

    at_client: dict
    at_server: dict
    endings: list
    """For each step, whether the SDK `raised`, and the `name` of its tool or prompt."""


def record(make_script, workspace, *, through_gateway, attempts=2, **settings):
    """Each run finds the same files at the same paths. A gateway's cache outlasts it. `settings` are its entry's."""
    folder = workspace / "run"
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(workspace / "files", folder)
    script = make_script(folder, PREFIX if through_gateway else "")
    client_log = server_log = folder / "server.log"
    command = _tee(server_log, script.command)
    env = {"HOME": str(folder), "MCPBRIDGE_CACHE_DIR": str(workspace / "cache")}
    if through_gateway:
        config = workspace / "config.json"
        server = {**entry(command), "env": script.env, **settings}
        config.write_text(json.dumps({"mcpServers": {SERVER_NAME: server}}))
        client_log = folder / "client.log"
        command = _tee(client_log, [*CLI, "serve", config])
    else:
        env |= script.env
    plan = json.dumps({"roots": script.roots, "steps": script.steps})
    done = run(NODE, HERE / "client.mjs", NODE_MODULES, plan, *command, env=env)
    assert done.returncode == 0, done.stderr
    if _LATE in done.stderr and attempts > 1:
        return record(make_script, workspace, through_gateway=through_gateway, attempts=attempts - 1, **settings)
    return Recording(_read(client_log), _read(server_log), json.loads(done.stdout))


def _tee(log, command):
    return [sys.executable, "-S", str(HERE / "tee.py"), str(log), *command]


def meta_of(message):
    return message.get("params", {}).get("_meta", {})


def _read(log):
    messages = {}
    waiting = {"client": {}, "server": {}}
    for line in log.read_bytes().splitlines():
        sender, _, text = line.decode().partition(" ")
        message = json.loads(text)
        requests = waiting["server" if sender == "client" else "client"]
        if "method" not in message:
            request = requests.pop(message.pop("id"))
            request["answer"] = _blurred(message) if VARYING in meta_of(request) else message
            continue
        if "id" in message:
            waiting[sender][message["id"]] = message
        if message["method"] == "notifications/progress":
            token = message["params"]["progressToken"]
            owners = [each for each in requests.values() if meta_of(each).get("progressToken") == token]
            if owners:  # any other came late, or was never asked for
                owners[0].setdefault("progress", []).append(message)
                continue
        if message["method"] == "notifications/cancelled":
            request = waiting[sender].get(message["params"]["requestId"])
            if request is not None:
                request["cancellation"] = message
                continue
        if POLLING not in meta_of(message):
            messages.setdefault(f"{sender}: {message['method']}", []).append(message)
    return messages


def _blurred(value):
    if isinstance(value, dict):
        return {key: item if key == "code" else _blurred(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_blurred(item) for item in value]
    if isinstance(value, str):
        return _VARYING_TEXT.sub("#", value)
    return 0 if type(value) in (int, float) else value


def unequal(direct, relayed, path=""):
    """Each place where two JSON values differ. The order of keys is no difference; `1` for `true` is."""
    if isinstance(direct, dict) and isinstance(relayed, dict):
        for key in {**direct, **relayed}:
            yield from unequal(direct.get(key, ...), relayed.get(key, ...), f"{path}/{key}")
    elif isinstance(direct, list) and isinstance(relayed, list) and len(direct) == len(relayed):
        for index, pair in enumerate(zip(direct, relayed, strict=True)):
            yield from unequal(*pair, f"{path}/{index}")
    elif direct != relayed or isinstance(direct, bool) != isinstance(relayed, bool):
        yield f"{path}\n  directly: {_shown(direct)}\n  relayed:  {_shown(relayed)}"


def _shown(value):
    if value is ...:
        return "(absent)"
    count = f"({len(value)}) " if isinstance(value, list) else ""
    return count + json.dumps(value, ensure_ascii=False)[:400]
