"""Where each public name lives. Lazy imports and saved data both go through this table."""

from importlib import import_module
from typing import Any

_NAMES_BY_MODULE = {
    "core.content": """AudioContent EmbeddedResource ImageContent ResourceContents ResourceLink TextContent
        UnknownContent""",
    "core.callers": "Caller",
    "core.context": "Context",
    "core.errors": """ConfigError MCPBridgeError MCPConnectionError MCPToolNotFoundError
        MissingCapabilityError ResourceNotFoundError SchemaGenerationError SerializationError ToolArgumentError
        ToolConnectionError ToolInvocationError ToolRefusedError ToolTimeoutError""",
    "core.input_requests": "Answer InputRequired Question",
    "core.result": "ToolResult",
    "core.secrets.values": "NotSecret Secret",
    "core.serialization": "from_dict generate_qualified_class_name",
    "core.state": "FromState State",
    "components.component": "component",
    "components.component_tool": "ComponentTool",
    "components.pipeline": "Pipeline",
    "components.pipeline_tool": "PipelineTool",
    "invoker.caller_view": "CallerView",
    "tools.from_function": "create_tool_from_function tool",
    "integrations.from_haystack.tools": "HaystackTool HaystackToolset",
    "tools.helpers": """deserialize_tools_or_toolset_inplace flatten_tools_or_toolsets serialize_tools_or_toolset
        warm_up_tools""",
    "tools.prompt": "Prompt PromptMessage PromptResult prompt",
    "tools.resource": "Resource resource",
    "tools.tool": "Tool",
    "tools.toolset": "Toolset",
    "invoker.invoker": "ToolInvoker",
    "invoker.messages": "CallNext Message Middleware ToolCall ToolChunk ToolMessage ToolProgress",
    "invoker.middleware.approval": "Approval",
    "invoker.middleware.audit": "Audit",
    "invoker.middleware.rate_limit": "RateLimit",
    "invoker.middleware.retry": "Retry",
    "invoker.middleware.rules": "Rules",
    "invoker.middleware.base": "ScopedMiddleware",
    "invoker.middleware.size_cap": "SizeCap",
    "invoker.middleware.timeout": "Timeout",
    "invoker.pausing.records": "BatchPaused PendingCall",
    "invoker.search.toolset": "SearchableToolset",
    "client.endpoints": "SSEServerInfo StdioServerInfo StreamableHttpServerInfo",
    "client.single_tool": "MCPTool",
    "client.tasks.handle": "TaskHandle TaskStatus",
    "client.toolset": "MCPToolset",
    "client.oauth.descriptors": "BrowserOAuth ClientCredentials",
    "openapi.endpoint": "OpenAPIServerInfo",
    "openapi.toolset": "OpenAPIToolset",
    "server.auth.providers": "JWTAuth TokenAuth",
    "server.auth.rights": "Role",
    "server.limits": "Limits",
    "server.server": "ToolServer",
    "desktop.install": "install uninstall",
    "gateway.targets": "load_toolset",
    "gateway.config_toolset": "ConfigToolset",
    "doctor.diagnosis": "diagnose",
    "gateway.gateway": "open_gateway",
    "gateway.middleware": "ImportedMiddleware",
    "gateway.locking": "check_lock lock_config",
}

EXPORTS = {name: f"mcpbridge.{module}" for module, names in _NAMES_BY_MODULE.items() for name in names.split()}


def load_export(name: str) -> Any:
    return getattr(import_module(EXPORTS[name]), name)
