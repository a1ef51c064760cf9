"""An MCP server as a Toolset."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, Self, Unpack

from mcpbridge.client import lock as locks
from mcpbridge.client.addressing import ServerObject, endpoint_for
from mcpbridge.client.callbacks import Callbacks
from mcpbridge.client.connection.options import Options, ProtocolMode
from mcpbridge.client.credentials import Credential
from mcpbridge.client.endpoints import ServerInfo
from mcpbridge.client.in_memory import InMemoryServerInfo
from mcpbridge.client.options import ReadableOptions, SelectionAndCallbacks
from mcpbridge.client.remote import RemotePrompt, RemoteResource
from mcpbridge.client.selection import MAPPINGS, Selection
from mcpbridge.client.toolsets.pool import MAX_CONNECTIONS
from mcpbridge.client.toolsets.task_handles import TaskToolset
from mcpbridge.core.content import Json, ResourceContents
from mcpbridge.core.names import matches
from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.core.runtime.files import editing
from mcpbridge.core.serialization import deserialize_callable, from_dict, serialize_callable
from mcpbridge.core.text import suggest
from mcpbridge.protocol.framing import MAX_MESSAGE_BYTES
from mcpbridge.tools.prompt import PromptResult
from mcpbridge.tools.tool import Tool

_SELECTION = [each.name for each in fields(Selection)]
_CALLBACKS = [each.name for each in fields(Callbacks)]


class MCPToolset(ReadableOptions, TaskToolset):
    """An MCP server's tools. Nothing connects until they are warmed up, read or called.

    Each option can be read back as an attribute. Options that name tools use the server's own names.

    If the endpoint's token or a header is a function of the `Caller`, or a setting has `${caller:NAME}` or
    `${caller.name}`, each caller has a connection and a listing of their own, and warming up connects nobody. See
    `for_caller`.

    Args:
        server_info: Where the server is: a `StdioServerInfo`, a `StreamableHttpServerInfo`, an `SSEServerInfo` or a
            URL. A URL is tried as Streamable HTTP and then as SSE, or as SSE alone if it ends in /sse. It may also be a
            `ToolServer`, the SDK's MCPServer or a FastMCP object, which then runs in memory, on the event loop that
            warms this toolset up.
        tool_names: Offer only these tools. It is an error if the server lacks one.
        connection_timeout: The seconds that the server has to start, connect and list its tools.
        invocation_timeout: The seconds that a call may take, its task included. Waiting for a person's answer does not
            count. None is no limit. A `ToolCall` can have a `timeout` of its own.
        progress_extends_timeout: Start `invocation_timeout` again at each progress notification, and at each answer
            about a task, so that it limits only silence.
        eager_connect: Connect now, in the constructor.
        name: What errors, logs and a lock file call the server.
        protocol: With "auto", the server is first asked whether it speaks 2026-07-28. An old server that ignores the
            question costs 10 seconds at the first connection, and one that exits at it is started a second time.
            "legacy" skips the question.
        max_message_bytes: The largest message to take from the server, by default 32 MiB. A larger answer fails only
            its own call. A compressed answer counts at its unpacked size.
        lock: The path of a lock file, as `write_lock` writes it. Tools that differ from it are withheld.
        on_demand: List the tools from the lock file, and start the server only for a call. It needs `lock`.
        idle_timeout: The seconds without a call after which the connection closes. The next call opens a new session.
            By default a shared connection stays open, and a caller's own closes after 300 seconds unless they have
            subscribed to a resource.
        max_connections: How many callers may have a connection of their own at once. To make room for a new caller, the
            connection that has been idle longest is closed. A call in flight is never cut off: if all are busy, the new
            caller waits for up to `connection_timeout`. Once anyone has waited a second, the others' new calls hold
            back for up to five, so that callers take turns.
        per_caller: Give each caller a connection or a process of their own, even though the settings are the same.
        relay_roots: Whether a served toolset passes its callers' roots on. Set it to False for a server that would take
            them in place of the folders that you gave it.
        token: A bearer token, where `server_info` is a URL or a `ToolServer`.
        headers: More headers, where `server_info` is a URL or a `ToolServer`.
        auth: As for `StreamableHttpServerInfo`, where `server_info` is a URL.
        include: Globs of the tools to offer. By default, all. A tool that is left out cannot be called.
        exclude: Globs of the tools to leave out.
        read_only: Offer only the tools that the server marks with `readOnlyHint`. Nothing checks that this is true.
        prefix: What goes before each tool's name. With "git", `status` is offered as `git__status`. One that ends in
            `_` or `-` is joined as it is.
        safe_names: Rewrite the names that a model API would refuse.
        rename: New names for tools, as `{old: new}`. The prefix still goes before them.
        descriptions: What a model is told in place of the server's text, as `{tool: text}`.
        fixed_arguments: Arguments that are always sent and that a model does not see, as `{tool: {parameter: value}}`.
        retry: Globs of the tools that are safe to send again when the connection is lost in mid-call.
        inputs_from_state: By tool name, what `Tool` takes for this option.
        outputs_to_state: By tool name, what `Tool` takes for this option.
        outputs_to_string: By tool name, what `Tool` takes for this option.
        elicitation_callback: Answers the server's questions for the user. It takes a `Question`, whose `params` hold
            `message` and `requestedSchema`. It returns the form's data or True to accept, None or False to decline, or
            an `Answer`. Each callback may be sync or async.
        sampling_callback: Answers the server's requests for a model. It takes a `Question`, and returns the model's
            text or MCP's whole result.
        roots_callback: Returns the folders that the server may work in, as paths or `file://` URIs.
        progress_callback: Takes `progress`, `total` and `message`. It runs on the connection's event loop, so it must
            be quick.
        log_callback: Takes the level and the message of each log entry that the server sends. It must be quick too.

    Raises:
        TypeError: `server_info` is no endpoint, or an option does not exist.
        ValueError: An option is out of range or malformed.
        MCPConnectionError: With `eager_connect`, the server cannot be started or reached.
    """

    def __init__(
        self,
        server_info: ServerInfo | str | ServerObject,
        tool_names: Sequence[str] | None = None,
        *,
        connection_timeout: float = 30,
        invocation_timeout: float | None = 30,
        progress_extends_timeout: bool = False,
        eager_connect: bool = False,
        name: str | None = None,
        protocol: ProtocolMode = "auto",
        max_message_bytes: int = MAX_MESSAGE_BYTES,
        lock: str | os.PathLike[str] | None = None,
        on_demand: bool = False,
        idle_timeout: float | None = None,
        max_connections: int = MAX_CONNECTIONS,
        per_caller: bool = False,
        relay_roots: bool = True,
        token: Credential | None = None,
        headers: Mapping[str, Credential] | None = None,
        auth: Any = None,
        **options: Unpack[SelectionAndCallbacks],
    ) -> None:
        super().__init__()
        server_info = endpoint_for(server_info, token=token, headers=headers, auth=auth)
        for unknown in options.keys() - {*_SELECTION, *_CALLBACKS}:
            raise TypeError(f"MCPToolset has no option {unknown!r}.{suggest(unknown, _SELECTION + _CALLBACKS)}")
        if any(each is not None and not each > 0 for each in (connection_timeout, invocation_timeout, idle_timeout)):
            raise ValueError("A timeout must be a positive number of seconds.")
        if type(max_connections) is not int or max_connections < 1:
            raise ValueError("max_connections must be a whole number of 1 or more.")
        if protocol not in ("auto", "legacy"):
            raise ValueError('protocol must be "auto" or "legacy".')
        if per_caller and isinstance(server_info, InMemoryServerInfo):
            raise ValueError("per_caller is for a command or a URL. A server in memory is one object for all callers.")
        self.progress_extends_timeout = progress_extends_timeout
        self.server_info, self.name = server_info, name or server_info.label
        self.invocation_timeout, self.idle_timeout, self.on_demand = invocation_timeout, idle_timeout, on_demand
        self.lock = None if lock is None else os.fspath(lock)
        self.connection_timeout, self.eager_connect = connection_timeout, eager_connect
        self._given_name = name
        given: Json = {key: value for key, value in options.items() if value is not None}
        self.selection = Selection(tool_names, **{key: given[key] for key in _SELECTION if key in given})
        callbacks = Callbacks(**{key: given[key] for key in _CALLBACKS if key in given})
        self._start_cold(Options(server_info, self.name, connection_timeout, protocol, max_message_bytes, callbacks))
        # A server may list other tools for another client, and a lock holds what it listed for us.
        self.connection.options.names_caller = lock is None
        self.connection.options.relay_roots = relay_roots
        self.max_connections, self.per_caller = max_connections, per_caller
        if self.taken_from_callers or per_caller or server_info.has_connection_per_caller:
            self._start_pool(max_connections)
        if eager_connect:
            self.warm_up()

    @property
    def tools(self) -> list[Tool]:
        return list(self)

    @tools.setter
    def tools(self, tools: Any) -> None:
        raise AttributeError("An MCPToolset's tools come from its server. Use `+` to add your own.")

    def add(self, tool: Any) -> None:
        raise TypeError("An MCPToolset's tools come from its server. Write `toolset + tool` to add your own.")

    def read_resource(self, uri: str) -> list[ResourceContents]:
        """Read the server's resource at `uri`, whether or not the server lists it.

        Raises:
            ResourceNotFoundError: The server has nothing there.
            ToolInvocationError: It cannot be reached, or it failed.
        """
        return run_blocking(self.read_resource_async(uri))

    async def read_resource_async(self, uri: str) -> list[ResourceContents]:
        """The async variant of `read_resource`."""
        return await RemoteResource(self, {"uri": uri, "name": uri}).read_async()

    def get_prompt(self, name: str, arguments: Mapping[str, str] | None = None) -> PromptResult:
        """Fill in the server's prompt called `name` with these `arguments`, and return its messages.

        Raises:
            ToolInvocationError: The server cannot be reached, or refuses the name or the arguments.
        """
        return run_blocking(self.get_prompt_async(name, arguments))

    async def get_prompt_async(self, name: str, arguments: Mapping[str, str] | None = None) -> PromptResult:
        """The async variant of `get_prompt`."""
        own_name = name.removeprefix(self.selection.prefixed(""))
        return await RemotePrompt(self, {"name": own_name}).get_async(arguments)

    def write_lock(self, path: str | os.PathLike[str]) -> None:
        """Approve the server's tools as they are now, in the lock file at `path`. Other servers in it are kept."""
        entry = run_blocking(self.lock_entry())
        with editing(Path(path)):
            others = locks.read_lock(path) if os.path.exists(path) else {}  # noqa: PTH110
            locks.write_lock(path, {**others, self.name: entry})
        if self._warm or self._pool is not None:
            run_blocking(self._follow_new_lock(), self.connection.loop)

    def __repr__(self) -> str:
        return f"MCPToolset({self.server_info!r})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # it stands for one connection

    def _to_data(self) -> Json:
        return {**self._connection_data(), **self.selection.to_data()}

    def _connection_data(self) -> Json:
        options = self.connection.options
        callbacks = {key: getattr(options.callbacks, key) for key in _CALLBACKS}
        optional = {
            "name": self._given_name,
            "eager_connect": self.eager_connect,
            "per_caller": self.per_caller,
            **{key: getattr(self, key) for key in ("lock", "on_demand", "idle_timeout", "progress_extends_timeout")},
            **{key: callback and serialize_callable(callback) for key, callback in callbacks.items()},
            "protocol": options.protocol != "auto" and options.protocol,
            "max_connections": self.max_connections != MAX_CONNECTIONS and self.max_connections,
            "max_message_bytes": options.max_message_bytes != MAX_MESSAGE_BYTES and options.max_message_bytes,
        }
        return {
            "server_info": self.server_info.to_dict(),
            "connection_timeout": options.timeout,
            "invocation_timeout": self.invocation_timeout,
            **{key: value for key, value in optional.items() if value},
            **({} if options.relay_roots else {"relay_roots": False}),
        }

    def single_tool_data(self, name: str, offered_as: str) -> Json:
        """The arguments of an MCPTool for one of these tools."""
        selection = self.selection
        own = {key: selection.of_tool(key, name) for key in (*MAPPINGS, "fixed_arguments", "descriptions")}
        by_name: Json = {key: {name: value} for key, value in own.items() if value}
        saved = Selection(**by_name).to_data()
        data = {
            **self._connection_data(),
            **{key.removesuffix("s") if key == "descriptions" else key: value[name] for key, value in saved.items()},
        }
        extra = {
            "server_name": data.pop("name", None),
            "rename": offered_as != name and offered_as,
            "retry": matches(name, selection.retry),
        }
        return {"name": name, **data, **{key: value for key, value in extra.items() if value}}

    @staticmethod
    def load_arguments(data: Mapping[str, Any]) -> Json:
        callbacks = {key: deserialize_callable(data[key]) for key in _CALLBACKS if data.get(key)}
        return {
            **Selection.load_data(dict(data)),
            **callbacks,
            "server_info": from_dict(data["server_info"]),
            "eager_connect": False,
        }

    @classmethod
    def _from_data(cls, data: Json) -> Self:
        toolset = cls(**cls.load_arguments(data))
        toolset.eager_connect = data.get("eager_connect", False)  # loading never connects
        return toolset
