"""The chains of a config, each offered for as long as the tools that it calls are."""

from collections.abc import Iterator
from typing import Any, Self

from mcpbridge.chains.plans import Plan, read_plans
from mcpbridge.chains.tool import ChainTool
from mcpbridge.core.callers import Caller, Kind
from mcpbridge.core.content import Json
from mcpbridge.core.context import Context
from mcpbridge.core.errors import ConfigError, MCPBridgeError
from mcpbridge.core.redaction import get_logger
from mcpbridge.core.result import ToolResult
from mcpbridge.core.runtime.concurrency import gather
from mcpbridge.core.text import printable, suggest
from mcpbridge.invoker.invoker import ToolInvoker
from mcpbridge.invoker.messages import ToolCall
from mcpbridge.tools.lifecycle import warm_up_once
from mcpbridge.tools.tool import Tool
from mcpbridge.tools.toolset import Item, Toolset

logger = get_logger("mcpbridge.chains")


def build_chains(specs: Any, tools: Toolset) -> "Chains":
    """The chains of a `pipelines:` section, over `tools`, which stay the caller's to close.

    Raises:
        ConfigError: A key, a step or an expression is wrong, or there is a cycle.
    """
    return Chains(read_plans(specs), tools)


class Chains(Toolset):
    def __init__(self, plans: dict[str, Plan], tools: Toolset) -> None:
        super().__init__()
        self.plans = plans
        self._follow(tools)

    def _follow(self, tools: Toolset) -> None:
        self._source = tools
        self.problems: dict[str, str] = {}
        """Why each chain that is not offered is not."""
        self._built: dict[str, tuple[list[Tool], ChainTool]] = {}
        self._known: dict[str, Tool] = {}
        self._revision = -1
        self._logged: dict[str, str] = {}
        tools.change_feed.link(self.change_feed)
        self._invoker = ToolInvoker([tools, self])

    @property
    def tools(self) -> list[Tool]:
        return list(self)

    @tools.setter
    def tools(self, tools: Any) -> None:
        raise AttributeError("Chains come from their config. Use `+` to add your own tools.")

    def loaded(self) -> Iterator[Item]:
        if self._revision != self._source.change_feed.revision:
            self._rebuild()
        return (chain for _, chain in self._built.values())

    async def ensure_listed(self, kind: Kind, name: str | None = None) -> None:
        async def find(tool: str) -> None:
            try:
                await self._source.ensure_listed("tools", tool)
            except MCPBridgeError:
                if name is not None or not self._is_copy:  # a server that one caller cannot reach costs only its chains
                    raise

        wanted = [each for each in self.plans if kind == "tools" and name in (None, each)]
        if wanted:
            await gather([find(tool) for tool in self._called_by(wanted)])
            self.loaded()
        if self.is_per_caller:
            return  # a missing tool may be one that only callers have, so their copies tell
        for each in wanted:  # only now is a missing tool more than a slow server
            problem = self.problems.get(each, "")
            if problem and problem != self._logged.get(each):
                logger.warning("The chain %r is not offered. %s", each, printable(problem))
            self._logged[each] = problem

    @property
    def is_per_caller(self) -> bool:
        return not self._is_copy and self._source.is_per_caller

    def copy_for(self, caller: Caller) -> Self:
        own = super().copy_for(caller)
        own._follow(self._source.as_seen_by(caller))
        return own

    def why_missing(self, name: str) -> str | None:
        if name not in self.problems:
            return None
        return "A tool that this chain calls is missing or does not fit. `mcpbridge doctor` tells which."

    def reached_from(self, names: list[str]) -> dict[str, Plan]:
        """The chains among `names`, and those that they call."""
        reached: dict[str, Plan] = {}
        for name, plan in reversed(self.plans.items()):  # callers come before the chains that they call
            if name in names or any(name in caller.tools for caller in reached.values()):
                reached[name] = plan
        return reached

    def _called_by(self, names: list[str]) -> set[str]:
        return {tool for plan in self.reached_from(names).values() for tool in plan.tools} - self.plans.keys()

    def _rebuild(self) -> None:
        revision = self._source.change_feed.revision
        known = {item.name: item for item in self._source.loaded() if isinstance(item, Tool)}
        built, problems = {}, {}
        for name, plan in self.plans.items():
            try:
                built[name] = self._build(plan, known)
                known[name] = built[name][1]
            except ValueError as error:
                problems[name] = str(error)
        self._built, self._known, self.problems, self._revision = built, known, problems, revision

    def _build(self, plan: Plan, known: dict[str, Tool]) -> tuple[list[Tool], ChainTool]:
        if plan.name in known:
            raise ConfigError(f"pipelines.{plan.name}: a tool has that name already. Rename one of them.")
        for name, step in plan.steps.items():
            if step.tool not in known:
                hint = suggest(step.tool, known) or " Its server may be down, or a filter or the lock may withhold it."
                raise ConfigError(f"pipelines.{plan.name}.steps.{name}.tool: there is no tool {step.tool!r}.{hint}")
        called = [known[name] for name in plan.tools]
        before = self._built.get(plan.name)
        if before is not None and list(map(id, before[0])) == list(map(id, called)):
            return before
        return called, ChainTool(plan, known, self._call_tool)

    async def _call_tool(self, name: str, arguments: Json, context: Context) -> ToolResult:
        self.loaded()
        tool = self._known.get(name)
        if context.invoker is not None and tool is not None and context.invoker.holds(tool, context.caller):
            return await context.call_tool_async(name, arguments)
        # The chain was invoked directly, or given to an invoker without the tools that it calls.
        await self._open()
        context.invoker = context.invoker or self._invoker
        return await self._invoker.call(ToolCall(context.call_id, name, arguments), context)

    def is_cold(self) -> bool:
        return self._source.is_cold()

    async def _open(self) -> None:
        if self.is_cold():
            await warm_up_once(self._source)

    def __repr__(self) -> str:
        return f"Chains({list(self.plans)})"
