"""What belongs to one hop of a relayed message, and what travels on."""

from mcpbridge.core.content import Json
from mcpbridge.core.input_requests import CAPABILITY_OF
from mcpbridge.protocol import apps, sdk

REQUEST_META = frozenset(
    {
        "progressToken",
        sdk.PROTOCOL_VERSION_META_KEY,
        sdk.CLIENT_CAPABILITIES_META_KEY,
        sdk.CLIENT_INFO_META_KEY,
        sdk.LOG_LEVEL_META_KEY,
        "io.modelcontextprotocol/subscriptionId",
        "io.modelcontextprotocol/related-task",
        "io.modelcontextprotocol/relatedTaskIds",
    }
)
RESULT_FIELDS = frozenset({"resultType", "ttlMs", "cacheScope"})
ERROR_CODES = frozenset({sdk.PARSE_ERROR, sdk.INVALID_REQUEST, sdk.HEADER_MISMATCH, sdk.UNSUPPORTED_PROTOCOL_VERSION})
"""These are about how a request was sent. Passed on, they would make a caller doubt its own connection."""

# Each hop has its own tasks and authorization. With skills, a server would answer in ways that we cannot pass on.
_CALLERS_NOT_CARRIED = {
    "io.modelcontextprotocol/tasks",
    "io.modelcontextprotocol/skills",
    "io.modelcontextprotocol/oauth-client-credentials",
    "io.modelcontextprotocol/enterprise-managed-authorization",
}
# A server's other extensions may have methods of their own, which no middleware or access rule of ours covers.
_SERVERS_CARRIED = {apps.EXTENSION}


def callers_capabilities(capabilities: Json) -> Json:
    """The part of a caller's capabilities that says which input requests it can answer."""
    return {name: capabilities[name] for name in CAPABILITY_OF.values() if isinstance(capabilities.get(name), dict)}


def callers_extensions(capabilities: Json) -> Json:
    """The `extensions` and `experimental` of a caller's capabilities that its servers are told of."""
    carried = {}
    for key in ("extensions", "experimental"):
        declared = capabilities.get(key)
        if isinstance(declared, dict):
            carried[key] = {name: each for name, each in declared.items() if name not in _CALLERS_NOT_CARRIED}
    return carried


def servers_extensions(capabilities: Json) -> Json:
    """The extensions in a server's capabilities that its callers are told of, by name."""
    declared = capabilities.get("extensions")
    if not isinstance(declared, dict):
        return {}
    return {name: each for name, each in declared.items() if name in _SERVERS_CARRIED and isinstance(each, dict)}
