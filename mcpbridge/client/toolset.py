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
    """A server's tools. Nothing connects until they are warmed up, read or called, and only the endpoint is saved.

    Each option can be read back as an attribute. If the endpoint's token or a header is a function of the `Caller`,
    or a setting has `${caller:NAME}` or `${caller.name}`, each caller has a connection and a listing of their own,
    and warming up connects nobody. See `for_caller`.

    Args:
        server_info: Where the server is: an endpoint or a URL. Or a ToolServer, the SDK's MCPServer or a FastMCP
            object, which then runs in memory, on the event loop that warms this toolset up.
        tool_names: Offer only these. It is an error if the server lacks one.
        connection_timeout: Seconds to start, connect and list.
        invocation_timeout: Seconds for a call and its task, not counting waits for a person. None is no limit.
        progress_extends_timeout: Each progress notification, or answer about a task, starts that time again.
        eager_connect: Warm up now.
        name: What errors, logs and a lock file call the server.
        protocol: "legacy" skips the probe for 2026-07-28, for old servers that it upsets.
        max_message_bytes: The largest message to take from the server.
        lock: The path of a lock file. Tools that differ from it are withheld.
        on_demand: List from the lock file, and start the server only for a call.
        idle_timeout: Seconds without a call after which the connection closes until the next. A caller's own
            connection has 300 by default.
        max_connections: How many callers may be connected at once. The longest idle makes room for the next.
        per_caller: Give each caller a connection or a process of their own, even though the settings are the same.
        relay_roots: False keeps callers' roots from the server, which may take them in place of its own folders.
        token: For a URL or a ToolServer, a bearer token.
        headers: For a URL or a ToolServer, more headers.
        auth: For a URL, as for `StreamableHttpServerInfo`.
        options: `include`, `exclude`, `read_only`, `prefix`, `rename`, `safe_names`, `descriptions`,
            `fixed_arguments`, `retry`; `inputs_from_state`, `outputs_to_state` and `outputs_to_string` by tool name;
            `elicitation_callback`, `sampling_callback`, `roots_callback`, `progress_callback` and `log_callback`.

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
        """Read any URI of the server's, listed or not.

        Raises:
            ResourceNotFoundError: The server has nothing there.
            ToolInvocationError: It cannot be reached, or it failed.
        """
        return run_blocking(self.read_resource_async(uri))

    async def read_resource_async(self, uri: str) -> list[ResourceContents]:
        """The async variant of `read_resource`."""
        return await RemoteResource(self, {"uri": uri, "name": uri}).read_async()

    def get_prompt(self, name: str, arguments: Mapping[str, str] | None = None) -> PromptResult:
        """Fill in one of the server's prompts.

        Raises:
            ToolInvocationError: The server cannot be reached, or refuses the name or the arguments.
        """
        return run_blocking(self.get_prompt_async(name, arguments))

    async def get_prompt_async(self, name: str, arguments: Mapping[str, str] | None = None) -> PromptResult:
        """The async variant of `get_prompt`."""
        own_name = name.removeprefix(self.selection.prefixed(""))
        return await RemotePrompt(self, {"name": own_name}).get_async(arguments)

    def write_lock(self, path: str | os.PathLike[str]) -> None:
        """Approve the server's tools as they are now. Other servers in the file stay as they are."""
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
