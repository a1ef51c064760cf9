"""The result of `initialize` and of `server/discover`."""

from mcpbridge.core.callers import Caller
from mcpbridge.core.content import Json
from mcpbridge.core.version import __version__
from mcpbridge.protocol import sdk
from mcpbridge.server.answers import in_envelope
from mcpbridge.server.service import Service
from mcpbridge.tasks.designs import with_task_capability


class Handshake:
    def __init__(self, service: Service, name: str, instructions: str | None) -> None:
        self._service, self._instructions = service, instructions
        self.name = name
        self._server_info = {"name": name, "version": __version__}
        self.stamp = {sdk.SERVER_INFO_META_KEY: self._server_info}
        """The `_meta` that names this server in each result of 2026-07-28."""

    async def result(self, version: str, caller: Caller) -> Json:
        """It includes what the servers behind this one say of themselves.

        Args:
            version: The protocol version that was agreed.
        """
        tools = await self._service.described_for(caller)
        capabilities: Json = {
            "completions": {},
            "logging": {},
            "prompts": {"listChanged": True},
            "resources": {"listChanged": True, "subscribe": True},
            "tools": {"listChanged": True},
        }
        if extensions := tools.carried_extensions():
            capabilities["extensions"] = extensions
        may_detach = self._service.tasks.detached is not None
        result: Json = {"capabilities": with_task_capability(capabilities, version, may_detach=may_detach)}
        if instructions := self._instructions or tools.instructions_for(caller):
            result["instructions"] = instructions
        if version in sdk.MODERN_PROTOCOL_VERSIONS:
            result["supportedVersions"] = list(sdk.MODERN_PROTOCOL_VERSIONS)
            return in_envelope("server/discover", result, self.stamp)
        return {**result, "protocolVersion": version, "serverInfo": self._server_info}
