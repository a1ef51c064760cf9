"""What a token's holder may use: `allow`, `deny` and roles, checked and added up."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from mcpbridge.core.callers import KINDS, READ_ONLY_TOOLS
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.names import as_globs
from mcpbridge.core.text import suggest

Allowed = Mapping[str, Any]
Denied = Mapping[str, Sequence[str]]


class Role:
    """Rights that are written once, and given to tokens or to the members of a group.

    Args:
        name: What `Caller.roles` and the `Rules` middleware call it.
        allow: What it adds, as for `TokenAuth`. None adds nothing.
        deny: What its holders may not use, whichever other role allows it.

    Raises:
        ConfigError: It has no name, or `allow` or `deny` is malformed.
    """

    def __init__(self, name: str, *, allow: Allowed | None = None, deny: Denied | None = None) -> None:
        if not isinstance(name, str) or not name:
            raise ConfigError('A role needs a name, as in Role("reader", allow={...}).')
        self.name = name
        self.allow, self.deny = checked_allow(allow), checked_deny(deny)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Role) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"Role({self.name!r}, allow={self.allow}, deny={self.deny})"


def rights_of(allows: Sequence[Allowed | None], deny: Denied | None, roles: Sequence[Role] | None) -> Json:
    """A `Caller`'s `allowed`, `denied` and `roles`. With no roles and nothing but None in `allows`, all is allowed."""
    given = [each for each in (*allows, *(role.allow for role in roles or ())) if each is not None]
    return {
        "allowed": _added(map(_without_flag, given)) if given or roles is not None else None,
        "denied": _added([deny or {}, *(role.deny or {} for role in roles or ())]) or None,
        "roles": tuple(dict.fromkeys(role.name for role in roles or ())),
    }


def _without_flag(allow: Allowed) -> Denied:
    """In a sum, one role's `read_only` must neither limit another's tools nor be lost among them."""
    globs: dict[str, Any] = {kind: allow[kind] for kind in KINDS if kind in allow}
    if allow.get("read_only"):
        globs[READ_ONLY_TOOLS] = globs.pop("tools")
    return globs


def _added(parts: Iterable[Denied]) -> dict[str, list[str]]:
    total: dict[str, list[str]] = {}
    for part in parts:
        for kind, globs in part.items():
            total.setdefault(kind, []).extend(globs)
    return total


def checked_allow(allow: Any, where: str = "allow") -> Allowed | None:
    if allow is None:
        return None
    checked = _checked(allow, where, (*KINDS, "read_only"))
    if not isinstance(checked.get("read_only", False), bool):
        raise ConfigError(f"{where}.read_only must be true or false.")
    if checked.get("read_only") and "tools" not in checked:
        raise ConfigError(f'{where}.read_only narrows {where}.tools, which is missing. For all, add tools: ["*"].')
    return checked


def checked_deny(deny: Any) -> Denied | None:
    return None if deny is None else _checked(deny, "deny", KINDS)


def checked_roles(roles: Any, where: str) -> list[Role]:
    listed = [roles] if isinstance(roles, Role) else roles
    if not isinstance(listed, list | tuple) or not all(isinstance(role, Role) for role in listed):
        raise ConfigError(f'{where} must be a Role or a list of them, as in [Role("reader", allow={{...}})].')
    return list(listed)


def _checked(section: Any, where: str, keys: Sequence[str]) -> Json:
    if not isinstance(section, Mapping):
        raise ConfigError(f"{where} must be a mapping, whose keys may be: {', '.join(keys)}.")
    for key in section:
        if key not in keys:
            raise ConfigError(f"{where} has no key {key!r}.{suggest(str(key), keys)}")
    return {key: as_globs(value, f"{where}.{key}") if key in KINDS else value for key, value in section.items()}
