"""Changing who may call a server while it runs."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from mcpbridge.core.callers import Caller
from mcpbridge.server.handlers import Handlers

if TYPE_CHECKING:
    from mcpbridge.server.auth.authenticator import Authenticator, IsRevoked

_TASK_REVOKED = "The caller's access was revoked before the task ended. It may have partly run."


class Revocation:
    """Ends a revoked token's requests, streams and sessions, and each task whose caller may no longer use its tool.

    Args:
        end_where: Ends the requests and sessions of each token that its argument is true of.
        authenticator: None for a server that admits everyone.
        turn_on: Puts an authenticator in front of such a server's routes.
    """

    def __init__(
        self,
        handlers: Handlers,
        end_where: Callable[[Callable[[Any], bool]], Awaitable[None]],
        authenticator: "Authenticator | None",
        turn_on: "Callable[[Authenticator], None]",
    ) -> None:
        self._handlers, self._end_where = handlers, end_where
        self._authenticator, self._turn_on = authenticator, turn_on

    @contextmanager
    def following(self) -> Iterator[None]:
        if self._authenticator is not None:
            self._authenticator.on_replaced.append(self._end_revoked)
        try:
            yield
        finally:
            if self._authenticator is not None:
                self._authenticator.on_replaced.remove(self._end_revoked)

    def rests_on(self, providers: Sequence[Any]) -> bool:
        return self._authenticator is not None and all(each in providers for each in self._authenticator.providers)

    async def replace(self, old: Sequence[Any], new: Sequence[Any]) -> "IsRevoked":
        if self._authenticator is not None:
            others = [each for each in self._authenticator.providers if each not in old]
            return await self._authenticator.replace_providers([*others, *new])
        if new:
            from mcpbridge.server.auth.authenticator import Authenticator  # PyJWT is slow to import

            authenticator = Authenticator(list(new), lambda: None)
            self._turn_on(authenticator)
            self._authenticator = authenticator
            authenticator.on_replaced.append(self._end_revoked)
            await self._end_revoked(_is_unverified)
        return _is_unverified if new else lambda caller: False

    async def _end_revoked(self, is_revoked: "IsRevoked") -> None:
        authenticator = self._authenticator
        assert authenticator is not None
        await self._end_where(lambda verified: verified is None or authenticator.current(verified) is None)
        tasks = self._handlers.service.tasks

        def has_lost(caller: Caller, tool: str) -> bool:
            now = authenticator.as_now(caller)
            return is_revoked(caller) or (now is not None and not tasks.is_open_to(now, tool))

        tasks.end_where(has_lost, _TASK_REVOKED)
        self._handlers.notifier.follow_rights(authenticator.as_now)


def _is_unverified(caller: Caller) -> bool:
    return caller.name is None
