"""Haystack's tools and toolsets as ours."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, Self

from mcpbridge.components.ports import OPTIONAL, Input, Ports, ports_of
from mcpbridge.components.steps import Parts
from mcpbridge.core.callers import Kind
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import SerializationError
from mcpbridge.core.result import ToolResult
from mcpbridge.core.serialization import from_dict
from mcpbridge.integrations.from_haystack import internals
from mcpbridge.tools.changes import ChangeFeed
from mcpbridge.tools.lifecycle import close_once, warm_up_once
from mcpbridge.tools.members import Members
from mcpbridge.tools.running import FunctionRunner
from mcpbridge.tools.saving import dump_component, load_component
from mcpbridge.tools.signatures.signature import EMPTY, Signature
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import Item, Toolset


class HaystackTool(Tool):
    """What a Haystack Tool becomes when it is put in a Toolset, an invoker, a server or a pipeline."""

    def __init__(self, original: Any, *, after_call: Callable[[], object] | None = None) -> None:
        self.original = original
        self._after_call = after_call
        self._change_feed = ChangeFeed()  # now, so that a renamed copy shares it
        self._parts = Parts(lambda: [original])
        function, async_function = _functions(original)
        super().__init__(
            original.name,
            original.description,
            original.parameters,
            function,
            async_function=async_function,
            outputs_to_string=original.outputs_to_string,
            inputs_from_state=original.inputs_from_state,
            outputs_to_state=original.outputs_to_state,
        )

    def _make_runner(
        self, function: Callable[..., Any] | None, async_function: Callable[..., Any] | None
    ) -> FunctionRunner:
        return FunctionRunner(function, async_function, self._read_ports())

    def _read_ports(self) -> Ports:
        """Without types but for State: the function was written to take arguments as the model gave them."""
        if (component := internals.wrapped_component(self.original)) is not None:
            ports = ports_of(component)
            typed, outputs, takes_any, returns = list(ports.all.values()), ports.outputs, False, EMPTY
        else:
            written = Signature.of(self.original.function or self.original.async_function)
            typed = [Input.typed(each.name, each.annotation, each.default) for each in written.parameters.values()]
            outputs, takes_any, returns = None, written.takes_any, written.returns
        offered = {*self.original.parameters.get("properties", ()), *(self.original.inputs_from_state or {}).values()}
        inputs = {name: Input(name, default=OPTIONAL) for name in offered}
        for each in typed:
            if each.is_injected:
                inputs[each.name] = each
            elif each.name in offered or "properties" not in self.original.parameters:
                default = EMPTY if each.required else OPTIONAL
                inputs[each.name] = Input(each.name, EMPTY, default, declared=each.declared, variadic=each.variadic)
        return Ports(inputs.values(), outputs, takes_any=takes_any, returns=returns)

    def _known_outputs(self) -> Collection[str] | None:
        return None  # Haystack has checked the mappings

    async def _run(self, arguments: Mapping[str, Any], context: Context) -> Any:
        try:
            return await super()._run(arguments, context)
        finally:
            if self._after_call is not None:
                self._after_call()

    def _result(self, value: Any, context: Context) -> ToolResult:
        """As in Haystack, an output that was not returned is not written, and a `source` needs a dict to apply."""
        to_string, to_state = self.outputs_to_string, {}
        if isinstance(value, dict):
            for key, entry in (self.outputs_to_state or {}).items():
                if "source" not in entry or entry["source"] in value:
                    to_state[key] = entry
        elif to_string and isinstance(to_string.get("source"), str):
            to_string = {key: option for key, option in to_string.items() if key != "source"}
        return self._mapped_result(value, context, to_string, to_state)

    async def _open(self) -> None:
        await self._parts.open()
        if self.original.parameters is not self._declared["parameters"]:  # a lazy one learns them at warm-up
            self.description, self._declared["parameters"] = self.original.description, self.original.parameters
            self._tool_runner = self._make_runner(self.function, self.async_function)
            self._set_parameters(self.original.parameters)
            self.change_feed.lists_changed()

    async def _shut(self) -> None:
        await self._parts.shut()

    def _identity(self) -> tuple[Any, ...]:
        return (self.name, self.original)

    def _to_data(self) -> Json:
        return {"name": self.name, "original": dump_component(self.original)}

    @classmethod
    def _from_data(cls, data: Json) -> Self:
        name = data.pop("name")
        return cls(_load(data.pop("original"), "Tool"), **data).renamed(name)


class HaystackToolset(Toolset):
    """What a Haystack Toolset becomes. One that loads at warm-up stays lazy, and one that changes is followed."""

    def __init__(self, original: Any) -> None:
        self.original = original
        self._is_lazy = hasattr(original, "warm_up") or hasattr(original, "warm_up_async")
        self._is_open = False
        self._adapted: list[HaystackTool] = []
        super().__init__()

    @property
    def members(self) -> Members:
        self._follow()
        return self._members

    def _follow(self) -> None:
        """Haystack's toolsets announce no change, so we look whenever this is read or one of its tools has run."""
        current = list(iter(self.original)) if self._is_open or not self._is_lazy else []
        before = {id(each.original): each for each in self._adapted}
        if list(map(id, current)) == list(before):
            return
        added = self._added()
        self._adapted = [before.get(id(each)) or HaystackTool(each, after_call=self._follow) for each in current]
        self._members.replace_quietly([*self._adapted, *added])
        # Some make new objects at each reading, which is no change.
        if [each.tool_spec for each in self._adapted] != [each.tool_spec for each in before.values()]:
            self.change_feed.lists_changed()

    def _added(self) -> list[Item | Toolset]:
        adapted = set(map(id, self._adapted))
        return [member for member in self._members if id(member) not in adapted]

    async def ensure_listed(self, kind: Kind, name: str | None = None) -> None:
        self._follow()
        await super().ensure_listed(kind, name)

    def is_cold(self) -> bool:
        return (self._is_lazy and not self._is_open) or super().is_cold()

    async def _open(self) -> None:
        await warm_up_once(self.original)
        self._is_open = True
        if not self._is_lazy:  # else it sees to its own tools
            await super()._open()
        else:
            await Toolset(self._added()).warm_up_async()
            self._follow()

    async def _shut(self) -> None:
        closes_tools = hasattr(self.original, "close") or hasattr(self.original, "close_async")
        try:
            await Toolset(self._added() if closes_tools else self._members).close_async()
        finally:
            self._is_open = False
            await close_once(self.original)

    def _to_data(self) -> Json:
        return {"original": dump_component(self.original), "added": [each.to_dict() for each in self._added()]}

    @classmethod
    def _from_data(cls, data: Json) -> Self:
        added = data.pop("added", ())
        made = cls(_load(data.pop("original"), "Toolset"), **data)
        for each in added:
            made.add(from_dict(each))
        return made

    def __repr__(self) -> str:
        return f"{type(self).__name__}({type(self.original).__name__})"


def _load(saved: Any, kind: str) -> Any:
    loaded = load_component(saved)
    if not internals.is_haystack(type(loaded), kind):
        raise SerializationError(f"The saved data holds a {type(loaded).__name__}, not a Haystack {kind}.")
    return loaded


def _functions(original: Any) -> tuple[Any, Any]:
    """Haystack's `invoke` echoes the arguments in its errors, so it is used only where a subclass replaced it."""
    own, own_async = (
        not internals.is_from_haystack(getattr(type(original), method)) for method in ("invoke", "invoke_async")
    )
    if not own and not own_async:
        return original.function, original.async_function
    return original.invoke if own or original.function else None, original.invoke_async if own_async else None
