"""What an edit has changed, for the log. It names keys, callers and globs, and never a setting's value."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from mcpbridge.config.middleware import MiddlewareEntry
from mcpbridge.config.models import Config, SourceEntry
from mcpbridge.core.callers import EVERYTHING, READ_ONLY_TOOLS, Caller
from mcpbridge.gateway.auth import Provider, by_kind
from mcpbridge.gateway.building import Built

if TYPE_CHECKING:
    from mcpbridge.server.auth.providers import JWTAuth


@dataclass
class Changes:
    """Each item is a clause of a sentence."""

    made: list[str] = field(default_factory=list)
    guards_gone: list[str] = field(default_factory=list)

    def note_config(self, before: Config, after: Config) -> None:
        self._note_names("server", before.enabled, after.enabled)
        for name, old in before.enabled.items():
            new = after.enabled.get(name)
            if new is not None and new != old:
                keys = [key for key in type(new).model_fields if getattr(old, key, None) != getattr(new, key)]
                self.made.append(f"changed {', '.join(keys).replace('env_file', 'envFile')} of server {name}")
                self.guards_gone += (f"{guard} of server {name}" for guard in _entry_guards_gone(old, new))
        self._note_names("local", dict.fromkeys(before.local), dict.fromkeys(after.local))
        self._note_names("chain", before.pipelines, after.pipelines)
        changed = [name for name, plan in before.pipelines.items() if after.pipelines.get(name, plan) != plan]
        self.made += (f"changed chain {name}" for name in changed)
        self._note_middleware(before.middleware, after.middleware)

    def note_sources(self, before: Built, after: Built) -> None:
        """What only building tells: the lock file, and the contents of env files."""
        if before.lock != after.lock:
            self.made.append("read the lock file again")
        for name, digest in after.env_digests.items():
            if before.env_digests.get(name, digest) != digest:
                self.made.append(f"restarted server {name} for its env file")

    def note_auth(self, before: Sequence[Provider], after: Sequence[Provider]) -> None:
        old_tokens, new_tokens = _digests(before), _digests(after)
        for name in old_tokens | new_tokens:
            old, new = old_tokens.get(name, set()), new_tokens.get(name, set())
            if not (old and new):
                self.made.append(f"{'revoked' if old else 'admitted'} {name}")
            elif old - new:
                self.made.append(f"{'replaced' if new - old else 'revoked'} a token of {name}")
            elif new - old:
                self.made.append(f"added a token for {name}")
        old_rights, new_rights = _rights(before), _rights(after)
        for who, had in old_rights.items():
            has = new_rights.get(who)
            if has is not None and has != had:
                self.made.append(f"changed the {'rights' if has.env_file == had.env_file else 'envFile'} of {who}")
                self.guards_gone += (f"{guard} for {who}" for guard in _rights_guards_gone(had, has))
        self._note_jwt(by_kind(before)[1], by_kind(after)[1])

    def _note_jwt(self, old: "JWTAuth | None", new: "JWTAuth | None") -> None:
        if old is None or new is None:
            if either := old or new:
                self.made.append(f"{'revoked' if old else 'admitted'} the JWTs of {either.issuer}")
            return
        keys = ("issuer", "audience", "jwks_url", "resource_url", "required_scopes", "scopes", "roles", "roles_claim")
        self.made += (f"changed jwt.{key}" for key in (*keys, "env_folder") if getattr(old, key) != getattr(new, key))
        self.made += (f"revoked {name}" for name in _missing(new.revoked, old.revoked))
        self.guards_gone += (f"the revocation of {name}" for name in _missing(old.revoked, new.revoked))
        self.guards_gone += (f"required scope {each}" for each in _missing(old.required_scopes, new.required_scopes))
        for group, roles in (old.roles or {}).items():
            if group not in (new.roles or ()) and any(role.deny for role in roles):
                self.guards_gone.append(f"deny for JWT group {group}")

    def _note_names(self, noun: str, before: Mapping[str, Any], after: Mapping[str, Any]) -> None:
        self.made += (f"added {noun} {name}" for name in after if name not in before)
        self.made += (f"removed {noun} {name}" for name in before if name not in after)

    def _note_middleware(self, before: list[MiddlewareEntry], after: list[MiddlewareEntry]) -> None:
        added, removed = _missing(after, before), _missing(before, after)
        for old in removed:
            new = next((each for each in added if (each.built_in, each.use) == (old.built_in, old.use)), None)
            if new is None:
                self.made.append(f"removed middleware {_label(old)}")
                self.guards_gone += [] if old.built_in == "retry" else [f"middleware {_label(old)}"]
            else:
                added.remove(new)
                keys = [key for key in old.options | new.options if old.options.get(key) != new.options.get(key)]
                self.made.append(f"changed {', '.join(keys)} of middleware {_label(old)}")
                self.guards_gone += _middleware_guards_gone(old, new)
        self.made += (f"added middleware {_label(each)}" for each in added)
        if before != after and not _missing(before, after) and not _missing(after, before):
            self.made.append("reordered the middleware")


def _missing(items: Sequence[Any], among: Sequence[Any]) -> list[Any]:
    return [item for item in items if item not in among]


def _entry_guards_gone(old: SourceEntry, new: SourceEntry) -> Iterator[str]:
    for flag in ("read_only", "per_caller"):
        if getattr(old, flag) and not getattr(new, flag):
            yield flag
    if not getattr(old, "relay_roots", True) and getattr(new, "relay_roots", True):
        yield "relay_roots: false"
    for choice in ("include", "tags", "methods"):
        if getattr(old, choice, None) is not None and getattr(new, choice, None) is None:
            yield choice
    for ban in ("exclude", "exclude_tags"):
        yield from (f"{ban} {glob!r}" for glob in _missing(getattr(old, ban, ()), getattr(new, ban, ())))
    for tool, fixed in old.fixed_arguments.items():
        yield from (f"fixed argument {tool}.{name}" for name in fixed if name not in new.fixed_arguments.get(tool, {}))
    if old.taken_from_callers and not new.taken_from_callers:
        yield "each caller's own credential"


def _label(entry: MiddlewareEntry) -> str:
    tools = entry.options.get("tools") if entry.built_in else None
    return f"{entry.built_in or entry.use}{f' ({_listed(tools)})' if tools else ''}"


def _listed(globs: Sequence[str]) -> str:
    return ", ".join(globs)


def _middleware_guards_gone(old: MiddlewareEntry, new: MiddlewareEntry) -> Iterator[str]:
    if old.built_in in (None, "retry"):
        return
    for scope, noun in (("tools", ""), ("roles", "role ")):
        had, has = old.options.get(scope), new.options.get(scope)
        if has is not None and (had is None or _missing(had, has)):
            lost = f"all {scope} but {_listed(has)}" if had is None else noun + _listed(_missing(had, has))
            yield f"middleware {old.built_in} for {lost}"
    for role in _missing(new.options.get("except_roles", ()), old.options.get("except_roles", ())):
        yield f"middleware {old.built_in} for role {role}"
    yield from (f"rule {rule!r}" for rule in _missing(old.options.get("require", ()), new.options.get("require", ())))
    for option, value in old.options.items():
        if value is True and not new.options.get(option):
            yield f"{option} of middleware {old.built_in}"


def _digests(providers: Sequence[Provider]) -> dict[str, set[bytes]]:
    digests: dict[str, set[bytes]] = {}
    for token in by_kind(providers)[0]:
        digests.setdefault(token.name, set()).add(token.digest)
    return digests


def _rights(providers: Sequence[Provider]) -> dict[str, Caller]:
    """A caller who stands for each token's holder, for all JWTs, and for each scope's and group's."""
    tokens, jwt = by_kind(providers)
    rights = {token.name: token.caller for token in tokens}
    if jwt is not None:
        rights["JWT callers"] = Caller(**jwt.rights_for((), ()))
        rights |= {f"JWT scope {name}": Caller(**jwt.rights_for([name], ())) for name in jwt.scopes or ()}
        rights |= {f"JWT group {name}": Caller(**jwt.rights_for((), [name])) for name in jwt.roles or ()}
    return rights


def _rights_guards_gone(had: Caller, has: Caller) -> Iterator[str]:
    for kind, globs in (had.denied or {}).items():
        yield from (f"deny.{kind} {glob!r}" for glob in _missing(globs, (has.denied or {}).get(kind, ())))
    if had.allowed is None:
        return
    if has.allowed is None or (has.allowed != had.allowed and has.allowed == EVERYTHING):
        yield "allow"
    elif had.allowed.get(READ_ONLY_TOOLS) and _missing(has.allowed.get("tools", ()), had.allowed.get("tools", ())):
        yield "read_only"
