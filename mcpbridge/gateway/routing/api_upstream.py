"""One REST API among several sources."""

from mcpbridge.core.content import Json
from mcpbridge.core.serialization import generate_qualified_class_name
from mcpbridge.gateway.routing.upstream import Upstream
from mcpbridge.openapi.toolset import OpenAPIToolset


class ApiUpstream(Upstream, OpenAPIToolset):
    async def lock_entry(self) -> Json:
        """A description says the same to every caller, so it is read once."""
        return await OpenAPIToolset.lock_entry(self)

    def to_dict(self) -> Json:
        return {**super().to_dict(), "type": generate_qualified_class_name(OpenAPIToolset)}
