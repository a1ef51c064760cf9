"""What a gateway adds to a server that has a connection for each caller."""

from contextlib import suppress
from typing import TYPE_CHECKING

from mcpbridge.client.toolset import MCPToolset
from mcpbridge.client.toolsets.variables import UnusableVariables
from mcpbridge.core.callers import Caller
from mcpbridge.core.content import Json
from mcpbridge.core.errors import MCPBridgeError
from mcpbridge.core.redaction import get_logger
from mcpbridge.core.runtime.concurrency import gather
from mcpbridge.core.text import printable
from mcpbridge.gateway.routing import stand_ins

if TYPE_CHECKING:
    from mcpbridge.client.connection.session import Session

logger = get_logger("mcpbridge.gateway")


class PerCallerUpstream(MCPToolset):
    """A caller's copy stays listed while it is stopped, or cannot start for want of a variable."""

    removed = False
    _names: stand_ins.ToolNames | None = None
    """In a caller's copy, what the server listed for them. In the original, what it listed for all."""
    _unusable: str | None = None
    """Why a caller's copy has only stand-ins."""

    def is_cold(self) -> bool:
        """Unlike a program's, a caller's copy keeps its listing while it is stopped."""
        return not self._warm and not self.is_per_caller

    def _dedicate_to(self, caller: Caller) -> None:
        super()._dedicate_to(caller)
        self._names, self.catalog.on_listed = None, self._share_names

    def _share_names(self, session: "Session", method: str, listing: list[Json]) -> None:
        if method != "tools/list" or self._original is None:
            return
        self._names, self._unusable = stand_ins.names_in(listing), None
        self._original._find_common_names()

    def _find_common_names(self) -> None:
        copies = self._callers_own()
        common = stand_ins.common_to([each._names for each in copies if each._names is not None])
        if common != self._names:
            self._names = common
            for each in copies:
                each._offer_stand_ins()

    def _offer_stand_ins(self) -> None:
        if self._unusable is None or self._original is None:
            return
        if self.catalog.locked is not None:
            self.catalog.set_from_lock(self.catalog.locked)
        else:
            definitions = stand_ins.stand_ins(self._original._names or {}, self._unusable)
            self.catalog.set_tools(definitions, None, filtered=True)

    async def _is_ready_to_list(self, *, is_wanted: bool) -> bool:
        """Start a caller's copy, if it has yet to list. The original lists nothing."""
        if self._original is None:
            return not self.is_per_caller
        if self.removed or not await self._has_variables(is_wanted=is_wanted):
            return False
        await self._ensure_warm()
        return True

    async def _has_variables(self, *, is_wanted: bool) -> bool:
        """A caller who lacks one is offered the same names as the rest. Asking for another tells them why."""

        async def stand_in(reason: str) -> None:
            if reason != self._unusable:
                logger.warning("[%s] %s", printable(self.name), printable(reason))
                self._unusable, self._warm = reason, False
                self.catalog.forget()
                await self.read_lock()
                self._offer_stand_ins()

        try:
            await self._renew_credentials()
        except UnusableVariables as error:
            await self.connection.run(stand_in(str(error)))
            if is_wanted:
                raise
            return False
        self._unusable = None
        return True

    async def follow_env_files(self) -> None:
        """End each connection whose caller's variables have changed, and list for whoever has gained them."""
        await gather([each._follow_env_file() for each in self._callers_own() if each._is_env_file_edited()])

    def _is_env_file_edited(self) -> bool:
        return self._variables is not None and self._variables.is_stale

    async def _follow_env_file(self) -> None:
        options, had_stand_ins = self.connection.options, self._unusable is not None
        before = options.variables.values if options.variables else {}
        with suppress(MCPBridgeError):  # their next use will tell them
            if not await self._has_variables(is_wanted=False) or options.variables is None:
                return
            changed = [name for name, value in options.variables.values.items() if before.get(name) != value]
            if changed:
                told = f"[{self.name}] The env file of {options.caller_name} has a new {' and '.join(changed)}."
                logger.info("%s", printable(told))
            if had_stand_ins:
                await self.ensure_listed("tools")

    async def _shut(self) -> None:
        for each in self._callers_own():
            each.removed = self.removed
        self._unusable = None
        await super()._shut()
