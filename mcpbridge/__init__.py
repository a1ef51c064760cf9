"""A bridge between Python tools and the Model Context Protocol.

Names load on first use, because importing the MCP SDK takes about a second.
"""

from typing import TYPE_CHECKING, Any

from mcpbridge.core.exports import EXPORTS, load_export
from mcpbridge.core.version import __version__ as __version__

if TYPE_CHECKING:
    from mcpbridge.client.endpoints import (
        SSEServerInfo as SSEServerInfo,
        StdioServerInfo as StdioServerInfo,
        StreamableHttpServerInfo as StreamableHttpServerInfo,
    )
    from mcpbridge.client.oauth.descriptors import BrowserOAuth as BrowserOAuth, ClientCredentials as ClientCredentials
    from mcpbridge.client.single_tool import MCPTool as MCPTool
    from mcpbridge.client.tasks.handle import TaskHandle as TaskHandle, TaskStatus as TaskStatus
    from mcpbridge.client.toolset import MCPToolset as MCPToolset
    from mcpbridge.components.component import component as component
    from mcpbridge.components.component_tool import ComponentTool as ComponentTool
    from mcpbridge.components.pipeline import Pipeline as Pipeline
    from mcpbridge.components.pipeline_tool import PipelineTool as PipelineTool
    from mcpbridge.core.callers import Caller as Caller
    from mcpbridge.core.content import (
        AudioContent as AudioContent,
        EmbeddedResource as EmbeddedResource,
        ImageContent as ImageContent,
        ResourceContents as ResourceContents,
        ResourceLink as ResourceLink,
        TextContent as TextContent,
        UnknownContent as UnknownContent,
    )
    from mcpbridge.core.context import Context as Context
    from mcpbridge.core.errors import (
        ConfigError as ConfigError,
        MCPBridgeError as MCPBridgeError,
        MCPConnectionError as MCPConnectionError,
        MCPToolNotFoundError as MCPToolNotFoundError,
        MissingCapabilityError as MissingCapabilityError,
        ResourceNotFoundError as ResourceNotFoundError,
        SchemaGenerationError as SchemaGenerationError,
        SerializationError as SerializationError,
        ToolArgumentError as ToolArgumentError,
        ToolConnectionError as ToolConnectionError,
        ToolInvocationError as ToolInvocationError,
        ToolRefusedError as ToolRefusedError,
        ToolTimeoutError as ToolTimeoutError,
    )
    from mcpbridge.core.input_requests import Answer as Answer, InputRequired as InputRequired, Question as Question
    from mcpbridge.core.result import ToolResult as ToolResult
    from mcpbridge.core.secrets.values import NotSecret as NotSecret, Secret as Secret
    from mcpbridge.core.serialization import (
        from_dict as from_dict,
        generate_qualified_class_name as generate_qualified_class_name,
    )
    from mcpbridge.core.state import FromState as FromState, State as State
    from mcpbridge.desktop.install import install as install, uninstall as uninstall
    from mcpbridge.doctor.diagnosis import diagnose as diagnose
    from mcpbridge.gateway.config_toolset import ConfigToolset as ConfigToolset
    from mcpbridge.gateway.gateway import open_gateway as open_gateway
    from mcpbridge.gateway.locking import check_lock as check_lock, lock_config as lock_config
    from mcpbridge.gateway.middleware import ImportedMiddleware as ImportedMiddleware
    from mcpbridge.gateway.targets import load_toolset as load_toolset
    from mcpbridge.integrations.from_haystack.tools import (
        HaystackTool as HaystackTool,
        HaystackToolset as HaystackToolset,
    )
    from mcpbridge.invoker.caller_view import CallerView as CallerView
    from mcpbridge.invoker.invoker import ToolInvoker as ToolInvoker
    from mcpbridge.invoker.messages import (
        CallNext as CallNext,
        Message as Message,
        Middleware as Middleware,
        ToolCall as ToolCall,
        ToolChunk as ToolChunk,
        ToolMessage as ToolMessage,
        ToolProgress as ToolProgress,
    )
    from mcpbridge.invoker.middleware.approval import Approval as Approval
    from mcpbridge.invoker.middleware.audit import Audit as Audit
    from mcpbridge.invoker.middleware.base import ScopedMiddleware as ScopedMiddleware
    from mcpbridge.invoker.middleware.rate_limit import RateLimit as RateLimit
    from mcpbridge.invoker.middleware.retry import Retry as Retry
    from mcpbridge.invoker.middleware.rules import Rules as Rules
    from mcpbridge.invoker.middleware.size_cap import SizeCap as SizeCap
    from mcpbridge.invoker.middleware.timeout import Timeout as Timeout
    from mcpbridge.invoker.pausing.records import BatchPaused as BatchPaused, PendingCall as PendingCall
    from mcpbridge.invoker.search.toolset import SearchableToolset as SearchableToolset
    from mcpbridge.openapi.endpoint import OpenAPIServerInfo as OpenAPIServerInfo
    from mcpbridge.openapi.toolset import OpenAPIToolset as OpenAPIToolset
    from mcpbridge.server.auth.providers import JWTAuth as JWTAuth, TokenAuth as TokenAuth
    from mcpbridge.server.auth.rights import Role as Role
    from mcpbridge.server.limits import Limits as Limits
    from mcpbridge.server.server import ToolServer as ToolServer
    from mcpbridge.tools.from_function import create_tool_from_function as create_tool_from_function, tool as tool
    from mcpbridge.tools.helpers import (
        deserialize_tools_or_toolset_inplace as deserialize_tools_or_toolset_inplace,
        flatten_tools_or_toolsets as flatten_tools_or_toolsets,
        serialize_tools_or_toolset as serialize_tools_or_toolset,
        warm_up_tools as warm_up_tools,
    )
    from mcpbridge.tools.prompt import (
        Prompt as Prompt,
        PromptMessage as PromptMessage,
        PromptResult as PromptResult,
        prompt as prompt,
    )
    from mcpbridge.tools.resource import Resource as Resource, resource as resource
    from mcpbridge.tools.tool import Tool as Tool
    from mcpbridge.tools.toolset import Toolset as Toolset
else:
    __all__ = sorted(EXPORTS)

    def __getattr__(name: str) -> Any:
        if name not in EXPORTS:
            raise AttributeError(f"module 'mcpbridge' has no attribute {name!r}")
        globals()[name] = load_export(name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
