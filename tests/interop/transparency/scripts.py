"""What the client does with each real server. Every call stays inside the test's folder and needs no network.

A step is an action of client.mjs, or else a method of the SDK's client, and its arguments. `prefix` is what the
server's names are listed with.
"""

from dataclasses import dataclass, field

from tests.support.peers import node_program, python_server

META = {"example.com/conversation": "c-17", "baggage": "team=blue"}
POLLING = "example.com/polling"
"""In a request's `_meta`: it is repeated until the server is ready, and is left out of the comparison."""
VARYING = "example.com/varying"
"""In a request's `_meta`: its answer holds a time, a measurement or a random id, so digits are not compared."""
VARIES = {"_meta": {**META, VARYING: True}}


@dataclass
class Script:
    command: list
    steps: list
    env: dict = field(default_factory=dict)
    roots: list = field(default_factory=list)


def call(name, arguments=None, action="callTool", **params):
    given = {} if arguments is None else {"arguments": arguments}
    return [action, {"name": name, **given, "_meta": META, **params}]


def read(uri, **params):
    return ["readResource", {"uri": uri, "_meta": META, **params}]


def root(folder):
    return {"uri": folder.as_uri(), "name": folder.name, "_meta": {"example.com/pinned": True}}


def everything(folder, prefix):
    document, template = "demo://resource/static/document/features.md", "demo://resource/dynamic/text/{resourceId}"
    team = {"type": "ref/prompt", "name": f"{prefix}completable-prompt"}
    page = {"url": "https://example.invalid/sign-in", "elicitationId": "e-1"}
    slow = f"{prefix}trigger-long-running-operation"
    steps = [
        ["hear", "Roots updated: 1"],
        *(["listTools"], ["listPrompts"], ["listResources"], ["listResourceTemplates"], ["ping"]),
        call(f"{prefix}echo", {"message": "Grüße, 世界 🌍\n"}),
        call(f"{prefix}echo", {"message": "hi", "undeclared": None}),
        call(f"{prefix}get-sum", {"a": 0.1, "b": 2}),
        call(f"{prefix}get-sum", {"a": "one"}),
        call(f"{prefix}no-such-tool", {}),
        call(f"{prefix}get-tiny-image"),
        call(f"{prefix}get-annotated-message", {"messageType": "error", "includeImage": True}),
        call(f"{prefix}get-structured-content", {"location": "Chicago"}),
        call(f"{prefix}get-resource-links", {"count": 2}),
        call(f"{prefix}get-resource-reference", {"resourceType": "Text", "resourceId": 1}, **VARIES),
        call(f"{prefix}get-resource-reference", {"resourceId": -1}),
        call(slow, {"duration": 0.3, "steps": 3}, "callWithProgress"),
        call(slow, {"duration": 0.1, "steps": 2}),
        call(f"{prefix}trigger-sampling-request", {"prompt": "Say hi.", "maxTokens": 5}),
        call(f"{prefix}trigger-sampling-request", {"prompt": "Please refuse."}),
        call(f"{prefix}trigger-elicitation-request", {}),
        call(f"{prefix}trigger-url-elicitation", page),
        call(f"{prefix}trigger-url-elicitation", {**page, "errorPath": True}, **VARIES),
        call(f"{prefix}get-roots-list", {}),
        ["changeRoots", [root(folder / "first"), root(folder / "second")]],
        ["hear", "Roots updated: 2"],
        call(f"{prefix}get-roots-list", {}),
        ["getPrompt", {"name": f"{prefix}simple-prompt", "_meta": META}],
        ["getPrompt", {"name": f"{prefix}args-prompt", "arguments": {"city": "Oslo"}}],
        ["getPrompt", {"name": f"{prefix}args-prompt", "arguments": {}}],
        [
            "getPrompt",
            {"name": f"{prefix}resource-prompt", "arguments": {"resourceType": "Text", "resourceId": "2"}, **VARIES},
        ],
        ["complete", {"ref": team, "argument": {"name": "department", "value": "S"}, "_meta": META}],
        [
            "complete",
            {"ref": team, "argument": {"name": "name", "value": ""}, "context": {"arguments": {"department": "Sales"}}},
        ],
        [
            "complete",
            {"ref": {"type": "ref/resource", "uri": template}, "argument": {"name": "resourceId", "value": "3"}},
        ],
        read(document),
        read("demo://resource/dynamic/text/3", **VARIES),
        read("demo://resource/dynamic/text/none"),
        read("demo://no-such-resource"),
        ["forget"],
        # Given no data, this tool would download some.
        call(f"{prefix}gzip-file-as-resource", {"name": "a.gz", "data": "data:text/plain,hello"}),
        ["hear", "notifications/resources/list_changed"],
        read("demo://resource/session/a.gz"),
        ["listResources"],
        ["setLoggingLevel", "info"],
        ["subscribeResource", {"uri": document}],
        ["hear", "Received Subscribe"],
        call(f"{prefix}toggle-subscriber-updates", {}),
        ["hear", "notifications/resources/updated"],
        call(f"{prefix}toggle-subscriber-updates", {}),
        ["setLoggingLevel", "error"],
        ["unsubscribeResource", {"uri": document}],  # which it would log at "info"
        call(slow, {"duration": 600, "steps": 1}, "start"),
        call(f"{prefix}echo", {"message": "The slow call has arrived."}),
        ["cancel", "The user pressed stop."],
        call(f"{prefix}echo", {"message": "So has its cancellation."}),
    ]
    return Script(node_program("server-everything"), steps, roots=[root(folder / "first")])


def filesystem(folder, prefix):
    """It is given no folder but the client's roots."""
    first, second = folder / "first", folder / "second"
    allowed = {"name": f"{prefix}list_allowed_directories", "arguments": {}, "_meta": {POLLING: True}}
    edits = [{"oldText": "milk", "newText": "tea"}]
    steps = [
        ["poll", allowed, str(first)],
        ["listTools"],
        call(f"{prefix}read_text_file", {"path": str(first / "note.txt")}),
        call(f"{prefix}read_text_file", {"path": str(first / "missing.txt")}),
        call(f"{prefix}read_text_file", {"path": str(first / "note.txt"), "undeclared": 1}),
        call(f"{prefix}read_media_file", {"path": str(first / "dot.png")}),
        call(f"{prefix}edit_file", {"path": str(first / "note.txt"), "edits": edits, "dryRun": True}),
        call(f"{prefix}list_directory", {"path": str(second)}),
        ["changeRoots", [root(second)]],
        ["poll", allowed, str(second)],
        call(f"{prefix}write_file", {"path": str(second / "new.txt"), "content": "é\r\n" * 5000}),
        call(f"{prefix}read_multiple_files", {"paths": [str(second / "new.txt"), str(first / "note.txt")]}),
        call(f"{prefix}directory_tree", {"path": str(second)}),
    ]
    return Script(node_program("server-filesystem"), steps, roots=[root(first)])


def memory(folder, prefix):
    entities = [{"name": name, "entityType": "person", "observations": ["counts"]} for name in ("Ada", "Zoë")]
    steps = [
        *(["listTools"], ["listResources"], ["listResourceTemplates"]),
        ["subscribeResource", {"uri": "memory://knowledge-graph"}],
        call(f"{prefix}create_entities", {"entities": entities}),
        ["hear", "notifications/resources/updated"],
        call(f"{prefix}add_observations", {"observations": [{"entityName": "Nobody", "contents": ["x"]}]}),
        call(f"{prefix}search_nodes", {"query": "ada"}),
        call(f"{prefix}read_graph", {}),
        ["unsubscribeResource", {"uri": "memory://knowledge-graph"}],
        read("memory://knowledge-graph"),
    ]
    return Script(node_program("server-memory"), steps, env={"MEMORY_FILE_PATH": str(folder / "graph.jsonl")})


def basic_app(folder, prefix):
    steps = [
        *(["listTools"], ["listResources"], ["listResourceTemplates"]),
        call(f"{prefix}get-time", {}, **VARIES),
        read("ui://get-time/mcp-app.html"),
        call("get-time", {}, **VARIES),  # as its page does, which knows of no prefix
    ]
    return Script(node_program("server-basic-vanillajs", "--stdio"), steps)


def monitor_app(folder, prefix):
    steps = [
        *(["listTools"], ["listResources"]),
        call(f"{prefix}get-system-info", {}),
        read("ui://system-monitor/mcp-app.html"),
        call("poll-system-stats", {}, **VARIES),  # only its page may call this
    ]
    return Script(node_program("server-system-monitor", "--stdio"), steps)


def time(folder, prefix):
    noon = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    steps = [
        ["listTools"],
        call(f"{prefix}convert_time", noon, **VARIES),
        call(f"{prefix}convert_time", {**noon, "time": "noon"}),
        call(f"{prefix}get_current_time", {"timezone": "UTC"}, "callWithProgress", **VARIES),
        call(f"{prefix}get_current_time", {"timezone": "Nowhere/Land"}),
        call(f"{prefix}get_current_time", {}),
    ]
    return Script(python_server("time", "--local-timezone", "UTC"), steps)


def git(folder, prefix):
    here = {"repo_path": str(folder / "first")}
    steps = [
        ["listTools"],
        call(f"{prefix}git_status", here),
        call(f"{prefix}git_add", {**here, "files": ["note.txt"]}),
        call(f"{prefix}git_diff_staged", here),
        call(f"{prefix}git_log", {**here, "max_count": 1, "start_timestamp": None}, **VARIES),
        call(f"{prefix}git_show", {**here, "revision": "no-such-revision"}),
    ]
    return Script(python_server("git", "--repository", folder / "first"), steps, roots=[root(folder / "first")])


SCRIPTS = {each.__name__: each for each in (everything, filesystem, memory, basic_app, monitor_app, time, git)}
