"""Which two Callers are the same, and keeping something for each."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import fields
from operator import itemgetter
from typing import Any, Generic, TypeVar

from mcpbridge.core.callers import Caller
from mcpbridge.core.errors import ToolRefusedError

T = TypeVar("T")
_KEPT_CALLERS = 256
_OWN_FIELDS = frozenset(each.name for each in fields(Caller))
# These describe a token and not its holder, so they change at each refresh. The last five are Entra's and Cognito's.
_CLAIMS_OF_A_TOKEN = frozenset(
    {"exp", "iat", "nbf", "jti", "auth_time", "nonce", "at_hash", "uti", "aio", "rh", "origin_jti", "event_id"}
)


def identity_of(caller: Caller) -> str:
    """Equal for callers who may share a session and a listing.

    A credential may be chosen by a scope, or by a claim such as the issuer or a tenant, so those count with the name.
    `client` is unverified, and `allowed` is applied to each call.
    """
    return repr((caller.name, sorted(caller.scopes), facts_about(caller)))


def facts_about(caller: Caller) -> list[tuple[str, Any]]:
    """What tells apart two callers of one name: their lasting claims, their env file, and a subclass's fields."""
    facts = [(str(name), value) for name, value in caller.claims.items() if name not in _CLAIMS_OF_A_TOKEN]
    if caller.env_file is not None:
        facts.append(("mcpbridge.env_file", caller.env_file))
    if type(caller) is not Caller:
        facts += [(each.name, getattr(caller, each.name)) for each in fields(caller) if each.name not in _OWN_FIELDS]
    return sorted(facts, key=itemgetter(0))


def require_same(owner: Caller, caller: Caller) -> None:
    """Raises ToolRefusedError if `caller` is named, and is not `owner`."""
    if caller is not owner and caller.name and identity_of(caller) != identity_of(owner):
        raise ToolRefusedError(
            "These tools are bound to another caller. Use the toolset itself, and not what its for_caller gave."
        )


class RecentCallers(Generic[T]):
    """A value for each of the latest callers. Safe from any thread: a race only makes a value twice."""

    def __init__(self) -> None:
        self._kept: OrderedDict[str, tuple[object, T]] = OrderedDict()

    def get(self, caller: Caller, revision: int, make: Callable[[Caller], T]) -> T:
        """The value that was made at this `revision` and for these rights, or else a new one."""
        return self._get(caller, (revision, caller.allowed, caller.denied), make)

    def lasting(self, caller: Caller, make: Callable[[Caller], T]) -> T:
        """The value that was made when the caller first came."""
        return self._get(caller, None, make)

    def _get(self, caller: Caller, revision: object, make: Callable[[Caller], T]) -> T:
        identity = identity_of(caller)
        kept = self._kept.pop(identity, None)
        if kept is None or kept[0] != revision:
            kept = (revision, make(caller))
        self._kept[identity] = kept
        if len(self._kept) > _KEPT_CALLERS:
            self._kept.popitem(last=False)
        return kept[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return (RecentCallers, ())  # a deep copy keeps nothing
