"""A server's tools, resources and prompts, as ours."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, Protocol

from mcpbridge.client.connection.connection import Connection
from mcpbridge.client.endpoints import ServerInfo
from mcpbridge.client.selection import MAPPINGS, Selection
from mcpbridge.core.content import Json, ResourceContents, TextContent
from mcpbridge.core.context import Context
from mcpbridge.core.errors import ResourceNotFoundError, ToolArgumentError
from mcpbridge.core.names import matches
from mcpbridge.core.redaction import redact_json
from mcpbridge.core.result import ToolResult
from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.core.schema.reshaping import is_result_wrapper, without_properties
from mcpbridge.core.schema.validation import DeferredValidator, Validator, is_plain_json, non_finite_argument
from mcpbridge.core.serialization import FORMAT_VERSION
from mcpbridge.protocol import wire
from mcpbridge.protocol.errors import RemoteError
from mcpbridge.protocol.sdk import INVALID_PARAMS, METHOD_NOT_FOUND
from mcpbridge.tasks.designs import task_support
from mcpbridge.tools.changes import ChangeFeed
from mcpbridge.tools.outputs import json_value
from mcpbridge.tools.prompt import Prompt, PromptResult
from mcpbridge.tools.resource import Resource
from mcpbridge.tools.running import Runner
from mcpbridge.tools.tool import Tool

if TYPE_CHECKING:
    from mcpbridge.client.connection.session import Session

_LEGACY_NOT_FOUND = -32002
_TASK_OPTIONS: dict[str | None, bool | str] = {"forbidden": False, "optional": True, "required": "required"}
_PLAIN_LEVELS = 150


class RemoteSource(Protocol):
    """What a server's catalog, tools, resources and prompts need of their MCPToolset."""

    name: str
    server_info: ServerInfo
    selection: Selection
    connection: Connection

    @property
    def change_feed(self) -> ChangeFeed: ...

    @property
    def is_app(self) -> bool: ...

    @property
    def judges_arguments(self) -> bool: ...

    @property
    def lists_tasks(self) -> bool: ...

    async def request(
        self,
        method: str,
        params: Json,
        context: Context | None = None,
        repeatable: bool = False,
        guard: Callable[[Session], Awaitable[None]] | None = None,
    ) -> Json: ...

    async def admit(self, session: Session, name: str) -> None: ...

    async def fill_in(self, fixed: Mapping[str, Any]) -> Json: ...

    async def subscribe_async(self, uri: str, callback: Callable[[str], Any]) -> Callable[[], None]: ...

    def blocking_loop(self) -> asyncio.AbstractEventLoop | None: ...

    def single_tool_data(self, name: str, offered_as: str) -> Json: ...


class RemoteRunner(Runner):
    """Sends a call to its server, with the fixed arguments added."""

    begins_task = True  # when the server has begun one

    def __init__(self, toolset: RemoteSource, name: str, fixed: Mapping[str, Any]) -> None:
        self._toolset, self._name, self._fixed = toolset, name, fixed
        self._repeatable = matches(name, toolset.selection.retry)

    async def run(self, arguments: Json, context: Context) -> ToolResult:
        return wire.decode_result(await self.send(arguments, context))

    async def send(self, arguments: Json, context: Context) -> Json:
        if self._fixed:
            arguments.update(json_value(await self._toolset.fill_in(self._fixed)))
        params = {"name": self._name, "arguments": arguments}
        return await self._toolset.request("tools/call", params, context, self._repeatable, self._admit)

    def _admit(self, session: Session) -> Awaitable[None]:
        return self._toolset.admit(session, self._name)


class RemoteTool(Tool):
    _checks_patterns = False  # the server reads them in its own regex dialect
    _respells_hints = False  # they are passed on as they came

    def __init__(self, toolset: RemoteSource, definition: Json, may_be_task: bool = False) -> None:
        """`may_be_task` counts where the definition says nothing of tasks."""
        self.toolset, self.definition, self.may_be_task = toolset, definition, may_be_task
        self.remote_name: str = definition["name"]
        name = self.remote_name
        selection = toolset.selection
        self._fixed = selection.of_tool("fixed_arguments", name) or {}
        described = selection.of_tool("descriptions", name)
        super().__init__(
            **{
                **wire.attributes_from(definition, wire.TOOL_KEYS),
                **{option: selection.of_tool(option, name) for option in MAPPINGS},
                "name": selection.tool_name(name),
                "task": _TASK_OPTIONS.get(task_support(definition), may_be_task),
                "description": definition.get("description") or "" if described is None else described,
                "parameters": without_properties(definition["inputSchema"], self._fixed),
            }
        )
        is_marked = wire.WRAPPED_RESULT in (self.meta or ())
        self._unwraps = self._wraps or is_marked or is_result_wrapper(definition.get("outputSchema"))
        self.unknown_fields = wire.extra_of(definition, wire.TOOL_KEYS.values())

    @property
    def may_reach_task(self) -> bool:
        return self.toolset.lists_tasks

    @property
    def name_in_app(self) -> str | None:
        return self.remote_name if self.toolset.is_app else None

    def _make_runner(self, function: Callable[..., Any] | None, async_function: Callable[..., Any] | None) -> Runner:
        return RemoteRunner(self.toolset, self.remote_name, self._fixed)

    def _validator_for(self, parameters: Json) -> Validator:
        return DeferredValidator(parameters, check_patterns=self._checks_patterns)  # the catalog has checked it

    def _needs_warm_up(self) -> bool:
        return False

    def _known_outputs(self) -> Any:
        return None if is_result_wrapper(self._declared["output_schema"]) else super()._known_outputs()

    def invoke(self, /, **arguments: Any) -> Any:
        return run_blocking(self.invoke_async(**arguments), self.toolset.blocking_loop())

    async def _run(self, arguments: Mapping[str, Any], context: Context) -> Any:
        return self._finished(await super()._run(arguments, context))

    async def send(self, arguments: Mapping[str, Any], context: Context) -> Json:
        """Check a call and send it. The answer is the server's JSON."""
        runner = RemoteRunner(self.toolset, self.remote_name, self._fixed)
        return await runner.send(self._converted(arguments), context)

    def value_of(self, answer: Json) -> Any:
        """What `invoke` makes of that answer."""
        return self._plain(self._finished(wire.decode_result(answer)))

    def _finished(self, result: ToolResult) -> ToolResult:
        if result.is_error:
            result.content = list(map(_masked, result.content))
            result.structured, result.meta, result.extra = map(
                redact_json, (result.structured, result.meta, result.extra)
            )
            if not result.text:
                result.content = [TextContent(f"Tool {self.name!r} failed and gave no reason.")]
        elif self._unwraps or (result.meta is not None and wire.WRAPPED_RESULT in result.meta):
            if self._wraps:
                result.structured = {"result": result.structured}
            if type(result.structured) is dict and "result" in result.structured and result.plain is result.structured:
                result.value = result.structured["result"]
        return result

    def _converted(self, arguments: Mapping[str, Any]) -> Json:
        """As plain JSON. Those that are so already, as a gateway's always are, are not copied."""
        if type(arguments) is dict and is_plain_json(arguments, _PLAIN_LEVELS):
            return super()._converted(arguments)
        try:
            problem = non_finite_argument({name: each for name, each in arguments.items() if name not in self._fixed})
        except RecursionError:
            problem = "a value is nested too deeply, or holds itself."
        if problem:
            raise ToolArgumentError(f"Invalid arguments for {self.name!r}: {problem}")
        return json_value(super()._converted(arguments))  # type: ignore[no-any-return]

    def _checked(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        if self._fixed:
            arguments = {name: value for name, value in arguments.items() if name not in self._fixed}
        try:
            return super()._checked(arguments)
        except ToolArgumentError:
            # Many servers read a null as "not given", whatever their schema says, so they judge an optional one.
            required = self.parameters.get("required", ())
            rest = {name: value for name, value in arguments.items() if value is not None or name in required}
            try:
                return {**arguments, **super()._checked(rest)}
            except ToolArgumentError:
                # Where the user has fixed a value, the schema may be what keeps a caller from getting around it.
                if self._fixed or self.hidden or not self.toolset.judges_arguments:
                    raise
                return arguments

    def _whole(self, value: Any) -> ToolResult:
        return value  # type: ignore[no-any-return]  # the server's result, passed on as it came

    def _identity(self) -> tuple[Any, ...]:
        return (self.name, self.remote_name, self.toolset)

    def to_dict(self) -> Json:
        """Alone, a remote tool is saved as an MCPTool."""
        data = self.toolset.single_tool_data(self.remote_name, self.name)
        return {"type": "mcpbridge.MCPTool", "version": FORMAT_VERSION, "data": data}


def _masked(block: Any) -> Any:
    """A server's error may repeat the credential that it was sent, in any field of a block or of its resource."""
    masked = {}
    for name in (each.name for each in fields(block)):
        value = getattr(block, name)
        if isinstance(value, ResourceContents):
            masked[name] = _masked(value)
        elif name not in ("data", "blob"):
            masked[name] = redact_json(value)
    return replace(block, **masked)


class _Remote:
    toolset: RemoteSource

    def _read_function(self) -> None:
        """The server has described it, and checks its arguments."""

    def _reference(self) -> Json:
        raise NotImplementedError

    async def complete_async(self, argument: str, typed: str, others: Mapping[str, str] | None = None) -> Json:
        params: Json = {"argument": {"name": argument, "value": typed}}
        if others:
            params["context"] = {"arguments": dict(others)}
        return dict((await self.relay_completion(params, Context()))["completion"])

    async def relay_completion(self, params: Json, context: Context) -> Json:
        params = {key: value for key, value in params.items() if key != "_meta"}  # which comes with the context
        try:
            result = await self.toolset.request("completion/complete", {**params, "ref": self._reference()}, context)
        except RemoteError as error:
            if error.code != METHOD_NOT_FOUND:
                raise
            return {"completion": {"values": []}}
        return wire.relayed_fields(result)


class RemoteResource(_Remote, Resource):
    uri_prefix = ""
    """Put before the server's URIs by a gateway, where two servers use the same ones."""

    def __init__(self, toolset: RemoteSource, definition: Json) -> None:
        self.toolset, self.definition = toolset, definition
        self.is_template = "uriTemplate" in definition
        uri = definition["uriTemplate" if self.is_template else "uri"]
        attributes = wire.attributes_from(definition, wire.RESOURCE_KEYS)
        super().__init__(uri, self.read, **{**attributes, "description": ""})
        self.description = attributes["description"]
        self.unknown_fields = wire.extra_of(definition, {"uri", "uriTemplate", *wire.RESOURCE_KEYS.values()})

    async def read_async(
        self, uri: str | None = None, variables: Mapping[str, Any] | None = None, context: Context | None = None
    ) -> list[ResourceContents]:
        params = {"uri": (uri or self.uri).removeprefix(self.uri_prefix)}
        try:
            data = await self.toolset.request("resources/read", params, context, repeatable=True)
        except RemoteError as error:
            if error.code in (INVALID_PARAMS, _LEGACY_NOT_FOUND):
                raise ResourceNotFoundError(str(error)) from error
            raise
        contents = wire.decode_read_result(data)
        for each in contents:
            each.uri = self.uri_prefix + each.uri
        return contents

    async def follow(self, uri: str) -> Callable[[], None]:
        # The catalog tells the toolset of each update, so only the subscription is needed.
        return await self.toolset.subscribe_async(uri.removeprefix(self.uri_prefix), lambda _: None)

    def _reference(self) -> Json:
        return {"type": "ref/resource", "uri": self.uri.removeprefix(self.uri_prefix)}


class RemotePrompt(_Remote, Prompt):
    def __init__(self, toolset: RemoteSource, definition: Json) -> None:
        self.toolset, self.definition = toolset, definition
        attributes = wire.attributes_from(definition, wire.PROMPT_KEYS)
        self.arguments = attributes.pop("arguments") or []
        name = toolset.selection.prefixed(definition["name"])
        super().__init__(self.get, **{**attributes, "name": name, "description": ""})
        self.description = attributes["description"]
        self.unknown_fields = wire.extra_of(definition, wire.PROMPT_KEYS.values())

    async def get_async(
        self, arguments: Mapping[str, str] | None = None, context: Context | None = None
    ) -> PromptResult:
        params = {"name": self.definition["name"], "arguments": {k: str(v) for k, v in (arguments or {}).items()}}
        return wire.decode_prompt_result(await self.toolset.request("prompts/get", params, context))

    def _reference(self) -> Json:
        return {"type": "ref/prompt", "name": self.definition["name"]}
