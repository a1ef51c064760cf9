"""A source of tools, resources and prompts."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from types import ModuleType
from typing import Any, Self, TypeVar, overload

from mcpbridge.core.adapters import adapter_for, adapter_named, derives_from
from mcpbridge.core.callers import Audience, Caller, Kind
from mcpbridge.core.content import Json
from mcpbridge.core.errors import MCPToolNotFoundError
from mcpbridge.core.exports import load_export
from mcpbridge.core.runtime.concurrency import gather, run_blocking
from mcpbridge.core.serialization import Serializable, from_dict
from mcpbridge.core.text import suggest
from mcpbridge.tools.callers.binding import CallerTool
from mcpbridge.tools.callers.identity import RecentCallers, identity_of
from mcpbridge.tools.changes import Changing
from mcpbridge.tools.lifecycle import (
    Lifecycle,
    close_once,
    inside_warm_up,
    warm_up_began,
    warm_up_once,
    warming_elsewhere,
)
from mcpbridge.tools.members import Members, ToolList
from mcpbridge.tools.prompt import Prompt
from mcpbridge.tools.resource import Resource
from mcpbridge.tools.saving import constructor_of, dump_arguments, load_arguments
from mcpbridge.tools.tool import Tool

Item = Tool | Resource | Prompt
ItemT = TypeVar("ItemT", Tool, Resource, Prompt)


class UnknownToolKey(MCPToolNotFoundError, KeyError):
    __str__ = Exception.__str__


class Toolset(Lifecycle, Serializable, Changing):
    """A collection of tools, which may also hold resources, prompts and other toolsets.

    A subclass that finds its own tools assigns `self.tools` in `warm_up` or `warm_up_async`. When they change, it
    assigns `self.tools` again, from any thread; the invokers and servers that hold it follow.

    Args:
        tools: Tools, resources, prompts and toolsets, ours or those of a library that we have an adapter for. Also
            a ToolServer, the SDK's MCPServer, a FastMCP object, or a module, which gives what `load_toolset` finds.

    Raises:
        TypeError: One of them is none of those.
        ValueError: Two have the same name.
    """

    _given: Sequence["Item | Toolset"] = ()
    """The members that did not come from the toolset's own warm-up."""
    _is_copy = False
    """Whether `copy_for` made it."""
    wrapped_server: Any = None
    """The server object in this process that it stands for, ours or another library's."""
    own_instructions: str | None = None
    """What a model is told in place of what the servers behind it say."""

    def __init__(self, tools: Iterable[Any] = ()) -> None:
        if isinstance(tools, Tool):
            raise TypeError("Toolset takes a list: write Toolset([tool]).")
        self._members = self._new_members([tools] if isinstance(tools, Toolset) else map(adopt, tools))
        self._given = list(self._members)
        check_names(self._member_items())

    @property
    def members(self) -> Members:
        """What was put in, with nested toolsets whole."""
        if "_members" not in vars(self):  # a subclass need not call __init__
            self._members = self._new_members(())
        return self._members

    def _new_members(self, members: Iterable[Any]) -> Members:
        return Members(self.change_feed, members, self if self._overrides("warm_up_async") else None)

    @property
    def tools(self) -> list[Tool]:
        """The tools, those of nested toolsets included. Adding to this list adds to the toolset."""
        if type(self).loaded is Toolset.loaded and all(isinstance(member, Tool) for member in self.members):
            return self.members
        return ToolList(self, self.members)

    @tools.setter
    def tools(self, tools: Iterable[Any]) -> None:
        assigned = Toolset(tools).members
        taken = set(map(key_of, assigned))
        kept = [each for each in self.members if isinstance(each, Resource | Prompt) and key_of(each) not in taken]
        self.members[:] = [*assigned, *kept]
        if not inside_warm_up(self):
            self._given = list(self.members)

    @property
    def resources(self) -> list[Resource]:
        """The resources and resource templates. A server's are listed afresh."""
        return self._read("resources", Resource)

    @property
    def prompts(self) -> list[Prompt]:
        """The prompts. A server's are listed afresh."""
        return self._read("prompts", Prompt)

    @property
    def instructions(self) -> str | None:
        """What the servers behind this toolset tell a model about their use."""
        if self.own_instructions:
            return self.own_instructions
        return "\n\n".join(filter(None, (part.instructions for part in self._parts()))) or None

    def instructions_for(self, caller: Caller) -> str | None:
        """`instructions`, less those of a config's servers whose tools are all closed to that caller."""
        if caller.allowed is None or self.own_instructions or type(self).instructions is not Toolset.instructions:
            return self.instructions
        return "\n\n".join(filter(None, (part.instructions_for(caller) for part in self._parts()))) or None

    def add(self, tool: Any) -> None:
        """Add `tool`, which may also be a resource, a prompt or a toolset.

        An added toolset still connects only when it is needed, and its later changes show in this one.

        Raises:
            ValueError: The name is taken.
            TypeError: It is none of those.
        """
        member = adopt(tool)
        if isinstance(member, Toolset) and member._holds(self):
            raise ValueError("A toolset cannot hold itself.")
        added = Toolset([member])
        check_names([*self.loaded(), *self.unlisted(), *added.loaded(), *added.unlisted()])
        self.members.append(member)
        if not inside_warm_up(self):
            self._given = [*self._given, member]

    def remove(self, member: "str | Item | Toolset") -> None:
        """Remove a `member` that `add` added. Give its name, or the object itself.

        Raises:
            MCPToolNotFoundError: It is not a member.
        """
        kept = [each for each in self.members if each is not member and getattr(each, "name", None) != member]
        if len(kept) == len(self.members):
            raise UnknownToolKey(f"{member!r} is not a member of this toolset.")
        self.members[:] = kept
        self._given = [each for each in self._given if any(each is other for other in kept)]

    def for_caller(self, caller: Caller) -> "Toolset":
        """A view with what `caller` may use. Its tools run as that caller, and reach servers with their credentials.

        Making one does no I/O, and closing one closes nothing: the connections stay this toolset's.

        Raises:
            TypeError: `caller` is no Caller.
        """
        view: Toolset = load_export("CallerView")(self, caller)  # a subclass of this one
        return view

    def to_haystack(self, *, images: bool = True) -> Any:
        """These tools as a Toolset that a Haystack Agent can run. Nothing connects until it is warmed up.

        Without `images`, each becomes a short note, for a model whose API takes none in a result.

        Raises:
            ImportError: Haystack is not installed.
        """
        return adapter_named("haystack").export(self, images=images)

    def __add__(self, other: Any) -> "Toolset":
        return Toolset([self, *(other if isinstance(other, list | tuple) else [other])])

    def __radd__(self, other: Any) -> "Toolset":
        return Toolset([*(other if isinstance(other, list | tuple) else [other]), self])

    def __iter__(self) -> Iterator[Tool]:
        self.load_if_cold()
        return iter([item for item in self.loaded() if isinstance(item, Tool)])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return self.is_cold() or any(self.loaded()) or self.is_per_caller

    def __contains__(self, item: object) -> bool:
        return any(tool.name == item if isinstance(item, str) else tool == item for tool in self)

    @overload
    def __getitem__(self, key: int | str) -> Tool: ...
    @overload
    def __getitem__(self, key: slice) -> list[Tool]: ...
    def __getitem__(self, key: int | str | slice) -> Tool | list[Tool]:
        tools = list(iter(self))
        if not isinstance(key, str):
            return tools[key]
        named = {tool.name: tool for tool in tools}
        if key not in named:
            raise UnknownToolKey(f"There is no tool named {key!r}.{suggest(key, named)}")
        return named[key]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({list(self.members)!r})"

    # What the invoker and the server use. None of it blocks.

    def loaded(self) -> Iterator[Item]:
        """All that is known now, without I/O."""
        return self._member_items()

    def unlisted(self) -> Iterator[Tool]:
        """The tools that can be called though no listing shows them, as behind a search."""
        return (tool for part in self._parts() for tool in part.unlisted())

    async def ensure_listed(self, kind: Kind, name: str | None = None) -> None:
        """Wait until `loaded` is worth reading for that kind: all of it, or just for the given name or URI."""
        await gather([part.ensure_listed(kind, name) for part in self._parts()])

    async def ensure_described(self) -> None:
        """Wait until `instructions` and `carried_extensions` are worth reading. A handshake does."""
        await gather([part.ensure_described() for part in self._parts()])

    def carried_extensions(self) -> Json:
        """By name, the protocol extensions of the servers behind this toolset that work through us."""
        return {name: each for part in self._parts() for name, each in part.carried_extensions().items()}

    def claim_resource(self, uri: str) -> Resource | None:
        """What can read a URI that no listing covers, such as a link in a server's result."""
        for part in self._parts():
            if resource := part.claim_resource(uri):
                return resource
        return None

    def hides_app_tool(self, name: str) -> bool:
        """Whether an MCP App has a tool that its pages call `name`, and that a filter or the lock keeps back."""
        return any(part.hides_app_tool(name) for part in self._parts())

    def why_missing(self, name: str) -> str | None:
        """A sentence on why a tool that might be expected is not offered, such as that its server is down."""
        for part in self._parts():
            if reason := part.why_missing(name):
                return reason
        return None

    def upstream_for(self, name: str) -> str | None:
        """The server that a tool of that name would belong to, whether or not it is offered."""
        return next(filter(None, (part.upstream_for(name) for part in self._parts())), None)

    def serve_to(self, audience: Audience) -> None:
        """Prepare to pass servers' input requests on to callers. A server calls this before warming up."""
        for part in self._parts():
            part.serve_to(audience)

    def offer_elicitation(self) -> None:
        """Tell servers that they may ask the user, which older ones must hear at the start. For pausing."""
        for part in self._parts():
            part.offer_elicitation()

    async def health(self) -> dict[str, Json]:
        """For each server behind this toolset, `{"ok": bool, ...}`."""
        reports = await gather([part.health() for part in self._parts()])
        return {name: report for each in reports for name, report in each.items()}

    @property
    def is_busy(self) -> bool:
        """Whether closing it now would cut a call short."""
        return any(part.is_busy for part in self._parts())

    def wrapped_servers(self) -> Iterator[Any]:
        """Its own `wrapped_server`, and those of its parts."""
        if self.wrapped_server is not None:
            yield self.wrapped_server
        for part in self._parts():
            yield from part.wrapped_servers()

    @property
    def skips_auth(self) -> bool:
        """Whether it reaches a server in this process without passing that server's auth."""
        return any(part.skips_auth for part in self._parts())

    @property
    def is_per_caller(self) -> bool:
        """Whether callers are offered different things, so that it has to be read through `as_seen_by`."""
        return not self._is_copy and any(part.is_per_caller for part in self._parts())

    def missing_caller(self) -> Exception | None:
        """What to raise, if part of it cannot be listed without a caller."""
        return next(filter(None, (part.missing_caller() for part in self._parts())), None)

    def bound_caller(self) -> Caller | None:
        """Whose it is, if all that it holds came from `for_caller` for one caller."""
        owner = None
        for member in self.members:
            caller = member.bound_caller() if isinstance(member, Toolset | CallerTool) else None
            if caller is None or (owner is not None and identity_of(caller) != identity_of(owner)):
                return None
            owner = caller
        return owner

    def as_seen_by(self, caller: Caller) -> "Toolset":
        """What that caller is offered. Nothing of it reaches this toolset's own `loaded` or its change feed."""
        if not caller.name or not self.is_per_caller:
            return self
        copies: RecentCallers[Toolset] = vars(self).setdefault("_copies", RecentCallers())
        return copies.get(caller, self.change_feed.revision, self.copy_for)

    async def listed_for(self, caller: Caller, kind: Kind, name: str | None = None) -> "Toolset":
        """`as_seen_by`, once that has been listed."""
        seen = self.as_seen_by(caller)
        await seen.ensure_listed(kind, name)
        if (latest := self.as_seen_by(caller)) is not seen:  # a part that was loading may have brought others
            await latest.ensure_listed(kind, name)
        return latest

    def copy_for(self, caller: Caller) -> Self:
        """A copy, so that a subclass still does what it does, with each part as that caller sees it.

        A subclass that keeps anything it has learned from its members forgets that here.
        """
        parts = {id(part): part.as_seen_by(caller) for part in self._parts()}
        own = copy(self)
        vars(own).update({name: parts[id(value)] for name, value in vars(self).items() if id(value) in parts})
        own._is_copy = True
        own.start_own_feed()
        own._members = Members(own.change_feed, [parts.get(id(member), member) for member in self.members])
        return own

    def has_own_warm_up(self) -> bool:
        return not self._is_copy and super().has_own_warm_up()  # a copy has what the original's brought

    def _parts(self) -> list["Toolset"]:
        return [member for member in self.members if isinstance(member, Toolset)]

    def _holds(self, other: "Toolset") -> bool:
        return other is self or any(part._holds(other) for part in self._parts())

    def _member_items(self) -> Iterator[Item]:
        for member in list(self.members):
            if not isinstance(member, Toolset):
                yield member
            elif type(member).__iter__ is Toolset.__iter__:
                yield from member.loaded()
            elif member.missing_caller() or (member._is_copy and member.is_cold()):
                continue  # its `__iter__` cannot be asked now, and may be what keeps a tool from callers
            elif member.is_cold():
                yield from member.loaded()
            else:
                yield from member
                yield from (item for item in member.loaded() if not isinstance(item, Tool))

    def is_cold(self) -> bool:
        """Whether reading has to warm up first, so as not to be silently empty."""
        if warming_elsewhere(self):
            return True
        if self.members:
            return any(part.is_cold() for part in self._parts())
        return self.has_own_warm_up() and not warm_up_began(self)

    def load_if_cold(self) -> None:
        if self._is_copy and self.is_cold():
            run_blocking(self.ensure_listed("tools"))  # the rest is the original's to warm up
        elif self.is_cold():
            run_blocking(self._open() if inside_warm_up(self) else warm_up_once(self))
        if error := self.missing_caller():
            raise error

    def _read(self, kind: Kind, cls: type[ItemT]) -> list[ItemT]:
        self.load_if_cold()
        run_blocking(self.ensure_listed(kind))
        return [item for item in self.loaded() if isinstance(item, cls)]

    async def _open(self) -> None:
        if type(self).__iter__ is not Toolset.__iter__:  # it may give the tools of a toolset that is no member
            for attribute in list(vars(self).values()):
                if isinstance(attribute, Toolset):
                    attribute.change_feed.link(self.change_feed)
        await gather([warm_up_once(member) for member in self._living()])
        check_names([*self.loaded(), *self.unlisted()])

    async def _shut(self) -> None:
        await gather([close_once(member) for member in self._living()])

    def note_closed(self) -> None:
        self.change_feed.lists_changed()  # so that an invoker which holds it warms it up again

    def _living(self) -> list[Lifecycle]:
        """The members that have anything to warm up or close."""
        return [
            member
            for member in self.members
            if isinstance(member, Lifecycle) and (type(member) is not Tool or member.has_own_warm_up())
        ]

    def _to_data(self) -> Json:
        if not self.has_own_warm_up():
            return {"tools": [member.to_dict() for member in self.members]}
        # It will load again at warm-up, so what it was built from is saved, and not what it loaded.
        data = {} if self.saves_itself(Toolset) else dump_arguments(self, skip=["tools"])
        if "tools" in constructor_of(type(self)).parameters:
            data["tools"] = [member.to_dict() for member in self._given]
        return data

    @classmethod
    def _from_data(cls, data: Json) -> Self:
        if "tools" not in data:
            return cls(**load_arguments(cls, data))
        tools = [from_dict(each) for each in data.pop("tools")]
        if data or list(constructor_of(cls).parameters) == ["tools"]:
            return cls(tools=tools, **load_arguments(cls, data))
        made = cls.__new__(cls)  # its own __init__ would load again, and may need arguments that were not saved
        Toolset.__init__(made, tools)
        return made


def adopt(candidate: Any) -> Item | Toolset:
    """`candidate` as something that a Toolset holds."""
    if isinstance(candidate, Item | Toolset):
        return candidate
    adapter = adapter_for(type(candidate))
    adapted: Tool | Toolset | None = adapter.as_tool_or_toolset(candidate)
    if isinstance(candidate, ModuleType) or derives_from(type(candidate), "mcpbridge", "ToolServer"):
        adapted = load_export("load_toolset")(candidate)
    elif adapter.as_server(candidate) is not None:
        adapted = load_export("MCPToolset")(candidate, invocation_timeout=None)  # as our own tools have none
    if adapted is not None:
        return adapted
    hint = " Decorate a function with @tool." if callable(candidate) else ""
    raise TypeError(f"Expected a Tool, Toolset, Resource or Prompt, not {type(candidate).__name__}.{hint}")


def as_toolset(tools: Any) -> Toolset:
    """Whatever was passed as `tools=`: a Toolset, a Tool, a mixed list or None."""
    if tools is None:
        return Toolset()
    return Toolset(tools if isinstance(tools, list | tuple) else [tools])


def key_of(member: Item | Toolset) -> tuple[str, object]:
    if isinstance(member, Toolset):
        return "toolset", id(member)
    if isinstance(member, Resource):
        return "resource", member.uri
    return "tool" if isinstance(member, Tool) else "prompt", member.name


def check_names(items: Iterable[Item]) -> None:
    counts = Counter(map(key_of, items))
    if repeated := [f"{kind} {name!r}" for (kind, name), count in counts.items() if count > 1]:
        raise ValueError(f"Duplicate names: {', '.join(repeated)}. Rename one, or give its MCPToolset a prefix.")
