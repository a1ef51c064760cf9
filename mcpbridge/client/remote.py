"""A server's tools, resources and prompts, as ours."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from mcp_types import INVALID_PARAMS, METHOD_NOT_FOUND

from mcpbridge.client.connection.session import Session
from mcpbridge.client.selection import MAPPINGS
from mcpbridge.core.content import Json, ResourceContents, TextContent
from mcpbridge.core.context import Context
from mcpbridge.core.errors import ResourceNotFoundError, ToolArgumentError
from mcpbridge.core.names import matches
from mcpbridge.core.redaction import redact
from mcpbridge.core.result import ToolResult
from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.core.schema.reshaping import is_result_wrapper, without_properties
from mcpbridge.core.secrets import settings
from mcpbridge.core.serialization import FORMAT_VERSION
from mcpbridge.protocol import wire
from mcpbridge.protocol.errors import RemoteError
from mcpbridge.tools import changes
from mcpbridge.tools.outputs import json_value
from mcpbridge.tools.prompt import Prompt, PromptResult
from mcpbridge.tools.resource import Resource
from mcpbridge.tools.running import as_failure
from mcpbridge.tools.signatures.signature import Signature
from mcpbridge.tools.tool import Tool

if TYPE_CHECKING:
    from mcpbridge.client.toolset import MCPToolset

_LEGACY_NOT_FOUND = -32002
_ANY_ARGUMENTS = Signature([], takes_any=True)


class RemoteTool(Tool):
    def __init__(self, toolset: "MCPToolset", definition: Json) -> None:
        self.toolset, self.definition = toolset, definition
        self.remote_name = name = definition["name"]
        selection = toolset.selection
        self._fixed = selection.of_tool("fixed_arguments", name) or {}
        self._repeatable = matches(name, selection.retry)
        described = selection.of_tool("descriptions", name)
        super().__init__(
            **{
                **wire.attributes_from(definition, wire.TOOL_KEYS),
                **{option: selection.of_tool(option, name) for option in MAPPINGS},
                "name": selection.tool_name(name),
                "description": definition.get("description") or "" if described is None else described,
                "parameters": without_properties(definition["inputSchema"], self._fixed),
            }
        )
        self._unwraps = self._wraps or is_result_wrapper(definition.get("outputSchema"))

    def _read_signature(self) -> Signature:
        return _ANY_ARGUMENTS

    def _known_outputs(self) -> Any:
        return None if is_result_wrapper(self._declared["output_schema"]) else super()._known_outputs()

    @property
    def uses_context(self) -> bool:
        return True

    def invoke(self, /, **arguments: Any) -> Any:
        return run_blocking(self.invoke_async(**arguments), self.toolset.blocking_loop())

    async def _run(self, arguments: Mapping[str, Any], context: Context) -> Any:
        try:
            params = {"name": self.remote_name, "arguments": self._to_send(arguments)}
            data = await self.toolset.request("tools/call", params, context, self._repeatable, self._guard)
        except BaseException as error:
            raise as_failure(f"Tool {self.name!r}", error)  # noqa: B904 - as_failure sets the cause
        result = wire.decode_result(data)
        if result.is_error:
            result.content = [
                replace(b, text=redact(b.text)) if isinstance(b, TextContent) else b for b in result.content
            ]
            if not result.text:
                result.content = [TextContent(f"Tool {self.name!r} failed and gave no reason.")]
        elif self._unwraps:
            if self._wraps:
                result.structured = {"result": result.structured}
            if type(result.structured) is dict and "result" in result.structured and result.plain is result.structured:
                result.value = result.structured["result"]
        return result

    def _to_send(self, arguments: Mapping[str, Any]) -> Json:
        if self._fixed:
            arguments = {name: value for name, value in arguments.items() if name not in self._fixed}
        try:
            checked = dict(self._checked_but_for_nulls(arguments))
        except ToolArgumentError as error:
            raise ToolArgumentError(f"Invalid arguments for {self.name!r}: {error}") from None
        if self._fixed:
            checked.update(settings.resolved("", self._fixed, self.toolset.server_info.environment()))
        plain = all(
            type(value) in (int, bool) or (type(value) is str and value.isascii()) for value in checked.values()
        )
        return checked if plain else json_value(checked)

    def _checked_but_for_nulls(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        """Many servers read a null as "not given", whatever their schema says, so they judge an optional one."""
        try:
            return self._checked(arguments)
        except ToolArgumentError:
            required = self.parameters.get("required", ())
            rest = {name: value for name, value in arguments.items() if value is not None or name in required}
            return {**arguments, **self._checked(rest)}

    async def _guard(self, session: Session) -> None:
        await self.toolset.catalog.admit(session, self.remote_name)

    def _whole(self, value: Any) -> ToolResult:
        return value  # type: ignore[no-any-return]  # the server's result, passed on as it came

    def _identity(self) -> tuple[Any, ...]:
        return (self.name, self.remote_name, self.toolset)

    def to_dict(self) -> Json:
        """Alone, a remote tool is saved as an MCPTool."""
        data = self.toolset.single_tool_data(self.remote_name, self.name)
        return {"type": "mcpbridge.MCPTool", "version": FORMAT_VERSION, "data": data}


class _Remote:
    toolset: "MCPToolset"

    async def _complete(self, reference: Json, argument: str, typed: str, others: Mapping[str, str] | None) -> Json:
        params: Json = {"ref": reference, "argument": {"name": argument, "value": typed}}
        if others:
            params["context"] = {"arguments": dict(others)}
        try:
            return dict((await self.toolset.request("completion/complete", params))["completion"])
        except RemoteError as error:
            if error.code != METHOD_NOT_FOUND:
                raise
            return {"values": []}


class RemoteResource(_Remote, Resource):
    uri_prefix = ""
    """Put before the server's URIs by a gateway, where two servers use the same ones."""

    def __init__(self, toolset: "MCPToolset", definition: Json) -> None:
        self.toolset, self.definition = toolset, definition
        vars(self).update(wire.attributes_from(definition, wire.RESOURCE_KEYS))
        self.is_template = "uriTemplate" in definition
        self.uri = definition["uriTemplate" if self.is_template else "uri"]

    async def read_async(
        self, uri: str | None = None, variables: Mapping[str, Any] | None = None, context: Context | None = None
    ) -> list[ResourceContents]:
        params = {"uri": (uri or self.uri).removeprefix(self.uri_prefix)}
        try:
            data = await self.toolset.request("resources/read", params, context, repeatable=True)
        except RemoteError as error:
            if error.code in (INVALID_PARAMS, _LEGACY_NOT_FOUND):
                raise ResourceNotFoundError(str(error)) from None
            raise
        return [wire.decode_contents({**each, "uri": self.uri_prefix + each["uri"]}) for each in data["contents"]]

    async def follow(self, uri: str) -> Callable[[], None]:
        return await self.toolset.subscribe_async(
            uri.removeprefix(self.uri_prefix), lambda _: changes.resource_updated(uri)
        )

    async def complete_async(self, argument: str, typed: str, others: Mapping[str, str] | None = None) -> Json:
        reference = {"type": "ref/resource", "uri": self.uri.removeprefix(self.uri_prefix)}
        return await self._complete(reference, argument, typed, others)


class RemotePrompt(_Remote, Prompt):
    def __init__(self, toolset: "MCPToolset", definition: Json) -> None:
        self.toolset, self.definition = toolset, definition
        vars(self).update(wire.attributes_from(definition, wire.PROMPT_KEYS))
        self.name = toolset.selection.prefixed(definition["name"])
        self.arguments = definition.get("arguments") or []

    async def get_async(
        self, arguments: Mapping[str, str] | None = None, context: Context | None = None
    ) -> PromptResult:
        params = {"name": self.definition["name"], "arguments": {k: str(v) for k, v in (arguments or {}).items()}}
        return wire.decode_prompt_result(await self.toolset.request("prompts/get", params, context))

    async def complete_async(self, argument: str, typed: str, others: Mapping[str, str] | None = None) -> Json:
        return await self._complete({"type": "ref/prompt", "name": self.definition["name"]}, argument, typed, others)
