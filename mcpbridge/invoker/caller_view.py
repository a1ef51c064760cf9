"""One caller's view of a toolset."""

from collections.abc import Iterator
from typing import Any, Self

from mcpbridge.core.callers import Audience, Caller
from mcpbridge.core.content import Json
from mcpbridge.core.errors import SerializationError
from mcpbridge.tools.callers.binding import CANNOT_SAVE, Binder
from mcpbridge.tools.callers.identity import require_same
from mcpbridge.tools.lifecycle import warm_up_once
from mcpbridge.tools.resource import Resource
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import Item, Toolset, check_names


class CallerView(Toolset):
    """What `for_caller` gives: a `toolset` as one `caller` may use it."""

    def __init__(self, toolset: Toolset, caller: Caller) -> None:
        if not isinstance(caller, Caller):
            raise TypeError("for_caller takes a Caller: write for_caller(Caller(name)).")
        super().__init__()
        self.toolset, self.caller = toolset, caller
        self._source = Toolset()
        self._source.members.append(toolset)  # without a check of its names, which would read them all
        self._source.change_feed.link(self.change_feed)
        self._listed, self._unlisted = Binder(caller), Binder(caller)

    @property
    def tools(self) -> list[Tool]:
        return list(self)

    @tools.setter
    def tools(self, tools: Any) -> None:
        raise AttributeError("A view has the tools of its toolset. Use `+` to add your own.")

    def add(self, tool: Any) -> None:
        raise TypeError("A view has the tools of its toolset. Add to that, or write `view + tool`.")

    def _seen(self) -> Toolset:
        seen = self._source.as_seen_by(self.caller)
        seen.change_feed.link(self.change_feed)
        return seen

    def _parts(self) -> list[Toolset]:
        return [self._seen()]

    def loaded(self) -> Iterator[Item]:
        return iter(self._listed.bind_all(self._seen().loaded()))

    def unlisted(self) -> Iterator[Tool]:
        return iter(self._unlisted.bind_all(self._seen().unlisted()))

    def claim_resource(self, uri: str) -> Resource | None:
        resource = super().claim_resource(uri) if self.caller.may_use("resources", uri) else None
        return resource and self._listed.bind(resource)

    def serve_to(self, audience: Audience) -> None:
        self._source.serve_to(audience)

    def offer_elicitation(self) -> None:
        self._source.offer_elicitation()

    @property
    def is_per_caller(self) -> bool:
        return True  # so that whatever holds it asks `as_seen_by`, which turns all others away

    def bound_caller(self) -> Caller:
        return self.caller

    def as_seen_by(self, caller: Caller) -> Toolset:
        require_same(self.caller, caller)
        return self

    def is_cold(self) -> bool:
        return self._source.is_cold() or self._seen().is_cold()

    def load_if_cold(self) -> None:
        super().load_if_cold()
        self.toolset.as_seen_by(self.caller).load_if_cold()  # a server's listing may have expired

    async def _open(self) -> None:
        await warm_up_once(self._source)
        if self._source.is_per_caller:  # also when it is warm, so that a reading which follows need not block
            await self._source.listed_for(self.caller, "tools")
            check_names([*self.loaded(), *self.unlisted()])

    def __repr__(self) -> str:
        return f"{self.toolset!r}.for_caller({self.caller.name!r})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def to_dict(self) -> Json:
        raise SerializationError(CANNOT_SAVE)
