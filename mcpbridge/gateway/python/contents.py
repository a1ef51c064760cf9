"""What a Python file or module has to serve: its server, or else its public tools."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from mcpbridge.core.adapters import adapter_for, derives_from
from mcpbridge.core.errors import ConfigError, describe
from mcpbridge.core.redaction import get_logger
from mcpbridge.core.text import shorten, suggest
from mcpbridge.gateway.python.imports import imported, users_line
from mcpbridge.gateway.python.unbuilt import GUARDS, ToolsWithoutTheirAuth, settings_in_source
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import Item, Toolset, adopt

if TYPE_CHECKING:
    from mcpbridge.server.server import ToolServer

logger = get_logger("mcpbridge.gateway")
Source = Path | str | ModuleType


def load_python(source: Source, name: str | None = None, /, **options: Any) -> Toolset:
    """`read_python`, always as a toolset. A server's keeps its middleware, state and instructions."""
    contents = read_python(source, name, **options)
    if isinstance(contents, Toolset):
        return contents
    if _has_guard(contents) or contents.lifetime.has_state:
        from mcpbridge.gateway.python.server_toolset import ServerToolset

        return ServerToolset(contents)
    tools = Toolset(contents.invoker.tools.members)  # the tools themselves, which can be saved
    tools.own_instructions = contents.instructions
    return tools


def read_python(source: Source, name: str | None = None, /, **options: Any) -> "ToolServer | Toolset":
    """The ToolServer of a file or module, or else its public tools. Or just what is called `name`.

    Args:
        options: `MCPToolset`'s, for another library's server.

    Raises:
        ConfigError: It cannot be imported, holds nothing to serve, or would lose a guard.
    """
    with imported(source) as module:
        contents = _Contents(module, module.__name__ if isinstance(source, ModuleType) else str(source), options)
        try:
            return contents.whole() if name is None else contents.named(name)
        except ConfigError:
            raise
        except Exception as error:
            reason = f"{describe(error)}{users_line(error)}"
            raise ConfigError(f"Cannot read the tools of {contents.label}: {reason}") from error


class _Contents:
    def __init__(self, module: ModuleType, label: str, options: Mapping[str, Any]) -> None:
        self._module, self.label, self._options = module, label, options
        self._public = getattr(module, "__all__", None) or [each for each in vars(module) if not each.startswith("_")]
        self._refusal_over_http: str | None = None

    def named(self, name: str) -> "ToolServer | Toolset":
        module = self._module
        if not hasattr(module, name):
            offered = [each for each in self._public if _is_servable(getattr(module, each, None))]
            hint = suggest(name, self._public) or f" It has: {shorten(', '.join(offered), 500) or 'no tools'}."
            raise ConfigError(f"{self.label} has nothing named {name!r}.{hint}")
        value: Any = getattr(module, name)
        if _is_ours(value):
            return value  # type: ignore[no-any-return]
        chosen = value if isinstance(value, list | tuple) else [value]
        try:
            toolset = Toolset(self._connected(each) if _is_foreign(each) else each for each in chosen)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"{self.label}:{name} cannot be served. {error}") from error
        self._check_unbuilt(refuse=False)
        for holder, server in self._servers().items():
            served = _ids_in([toolset])
            if _has_guard(server) and id(server) not in served and _ids_in([server]) & served:
                logger.warning("%s:%s is served without the guards of %s, which holds it.", self.label, name, holder)
        return toolset

    def whole(self) -> "ToolServer | Toolset":
        servers, members = self._servers(), self._members()
        self._check_unbuilt(refuse=True)
        if len(servers) > 1:
            if not members or any(map(_has_guard, servers.values())):
                raise ConfigError(
                    f"{self.label} has several servers: {', '.join(servers)}. Name one, as in "
                    f"{self.label}:{next(iter(servers))}."
                )
            logger.warning("%s has several servers, so only its public tools are served.", self.label)
            return self._toolset(list(members.values()))
        for name, server in servers.items():
            if _is_ours(server):
                self._warn_of_outsiders(name, server, members)
                return server  # type: ignore[no-any-return]
            if name in self._public and id(server) not in _ids_in(members.values()):
                ported = [item.name for item in Toolset(members.values()).loaded() if isinstance(item, Tool)]
                members[name] = self._connected(server, ported)
        if not members:
            raise ConfigError(
                f"{self.label} holds no tools. Decorate a function with @tool, from `from mcpbridge import tool`. "
                "For a FastAPI app, add the line `tools = OpenAPIToolset.from_app(app)`."
            )
        return self._toolset(list(members.values()))

    def _toolset(self, members: list[Item | Toolset]) -> Toolset:
        try:
            if self._refusal_over_http is not None:
                return ToolsWithoutTheirAuth(members, self._refusal_over_http)
            return Toolset(members)
        except ValueError as error:
            raise ConfigError(f"{self.label}: {error}") from error

    def _connected(self, server: Any, ported: list[str] | None = None) -> Toolset:
        """Where the file has a tool of ours by the same name, that one has taken the server's place."""
        from mcpbridge.client.toolset import MCPToolset

        options: dict[str, Any] = {"invocation_timeout": None, **self._options}
        toolset = MCPToolset(server, **options)
        toolset.selection.superseded = frozenset(ported or ())
        return toolset

    def _servers(self) -> dict[str, Any]:
        """Those that no other holds. A private one counts, since it may guard public tools."""
        found = {id(each): (name, each) for name, each in vars(self._module).items() if _is_server(each)}
        inner = _ids_in(server for _, server in found.values())
        return {name: server for key, (name, server) in found.items() if key not in inner}

    def _members(self) -> dict[str, Item | Toolset]:
        """The public tools, toolsets, resources and prompts, by the file's names for them."""
        module = self._module
        for name in self._public:
            if not hasattr(module, name):
                hint = suggest(name, vars(module))
                raise ConfigError(f"{self.label}: __all__ names {name!r}, which it does not define.{hint}")
        # By id: one object may have several names, or be in a toolset of the same file too.
        values = {id(getattr(module, name)): (name, getattr(module, name)) for name in self._public}
        found = {key: adopted for key, (_, value) in values.items() if (adopted := _adopted(value)) is not None}
        held = _ids_in(values[key][1] for key, each in found.items() if isinstance(each, Toolset))
        return {values[key][0]: each for key, each in found.items() if key not in held}

    def _warn_of_outsiders(self, name: str, server: "ToolServer", members: Mapping[str, Item | Toolset]) -> None:
        inside = [*_held_by(server), *server.invoker.tools.loaded(), *server.invoker.tools.unlisted()]
        ids = {*map(id, inside)}
        names = {each.name for each in inside if isinstance(each, Tool)}  # another library's is adapted anew

        def is_served(member: Any) -> bool:
            if isinstance(member, Toolset) and id(member) not in ids:
                return bool(member.members) and all(map(is_served, member.members))
            return id(member) in ids or (isinstance(member, Tool) and member.name in names)

        if outside := [key for key, member in members.items() if not is_served(member)]:
            logger.warning(
                "%s: %s does not hold %s, so %s not served. Add to its list, or start the name with _.",
                *(self.label, name, shorten(", ".join(outside), 500), "that is" if len(outside) == 1 else "those are"),
            )

    def _check_unbuilt(self, *, refuse: bool) -> None:
        """Tell of the settings in the file's text that none of its servers has.

        With `refuse`, a guard on calls is an error now. Auth becomes one only where it would have checked callers.
        """
        servers = [each for each in vars(self._module).values() if _is_ours(each)]
        built = {setting for server in servers for setting in _settings_of(server)}
        for line, settings in settings_in_source(self._module).items():
            # Whatever a `**` holds, a server that the import did build may well have it.
            lost = [each for each in settings if each not in built and not (servers and each.startswith("**"))]
            if not lost:
                continue
            problem = f"{self.label}, line {line}, builds a ToolServer with {' and '.join(lost)} that an import does"
            fix = "Assign the server to a name at the top level, as in `server = ToolServer(...)`."
            if refuse and not servers:
                refusal = f"{problem} not find, so its tools would be served unguarded. {fix}"
                if "middlewares" in lost or "mask_errors" in lost:
                    raise ConfigError(refusal)
                if "auth" in lost:
                    self._refusal_over_http = refusal
            if not servers or any(each in GUARDS for each in lost):
                logger.warning("%s not find, so that does not apply. %s", problem, fix)


def _ids_in(holders: Iterable[Any]) -> set[int]:
    return {id(part) for holder in holders for part in _held_by(holder)}


def _held_by(holder: Any) -> Iterator[Any]:
    """All that a toolset or a server, ours or another library's, has been given, at any depth."""
    direct: list[Any] = []
    if _is_ours(holder):
        direct = [holder.invoker.tools]
    elif _is_foreign(holder):
        direct = adapter_for(type(holder)).as_server(holder).mounted()
    elif isinstance(holder, Toolset):
        direct = list(holder.members) if holder.wrapped_server is None else [holder.wrapped_server]
    elif isinstance(_adopted(holder), Toolset):
        direct = list(vars(holder).get("tools", ()))
    for each in direct:
        yield each
        if not isinstance(each, Item):
            yield from _held_by(each)


def _is_ours(value: Any) -> bool:
    return derives_from(type(value), "mcpbridge", "ToolServer")  # by name, since the server is slow to import


def _is_foreign(value: Any) -> bool:
    return adapter_for(type(value)).as_server(value) is not None


def _is_server(value: Any) -> bool:
    return _is_ours(value) or _is_foreign(value)


def _is_servable(value: Any) -> bool:
    return _is_server(value) or _adopted(value) is not None


def _has_guard(server: Any) -> bool:
    if not _is_ours(server):
        return bool(adapter_for(type(server)).as_server(server).has_auth)
    has_limits = server.limits != type(server.limits)()
    return bool(server.has_auth or server.invoker.middlewares or server.mask_errors or has_limits)


def _settings_of(server: "ToolServer") -> list[str]:
    """Limits always count, since those that it was given may be the defaults."""
    guards = {"auth": server.has_auth, "middlewares": server.invoker.middlewares, "mask_errors": server.mask_errors}
    return ["limits", *(name for name, value in guards.items() if value)]


def _adopted(value: Any) -> Item | Toolset | None:
    """None for a module or a server too: a file imports the first, and the second is dealt with apart."""
    if isinstance(value, ModuleType) or _is_server(value):
        return None
    try:
        return adopt(value)
    except TypeError:
        return None
