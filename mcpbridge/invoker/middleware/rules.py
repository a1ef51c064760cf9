"""Limiting what a call's arguments may be."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, replace

from mcpbridge.core.callers import Caller
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError, ToolArgumentError, ToolInvocationError, ToolRefusedError
from mcpbridge.core.names import as_globs
from mcpbridge.core.schema.validation import Validator
from mcpbridge.core.text import shorten
from mcpbridge.invoker.messages import CallNext, ToolCall, ToolMessage
from mcpbridge.invoker.middleware.base import ScopedMiddleware
from mcpbridge.tools.outputs import json_value
from mcpbridge.tools.tool import Tool


@dataclass
class Rules(ScopedMiddleware):
    """Runs a call only if each rule is true of its arguments. A rule that cannot be evaluated refuses.

    Args:
        require: One JMESPath expression over the arguments, or a list of them, such as `repo == 'website'`. Text goes
            in single quotes, and other values in backticks. They may also use `caller()`, `lower(text)`,
            `from_json(text)` and `is_within(path, folder)`.
        tools: Globs of the tools that it applies to. None means all.
        optional: Arguments that a rule may read as null. If a rule reads any other argument that is left out and has no
            default, the call is refused.
        roles: Apply the rules only to callers who have one of these roles. By default, to all. On stdio the caller has
            no roles.
        except_roles: Do not apply the rules to callers who have one of these roles.
        message: What a refused caller is told. By default, the rule that failed.

    Raises:
        ConfigError: There is no rule, or one is not valid JMESPath.
    """

    require: Sequence[str]
    _: KW_ONLY
    optional: Sequence[str] = ()
    roles: Sequence[str] | None = None
    except_roles: Sequence[str] = ()
    message: str | None = None

    also_runs_last = True  # a middleware further in, or a person who approves, may change the arguments

    def __post_init__(self) -> None:
        from mcpbridge.invoker.conditions import Condition  # only those who have rules pay for JMESPath

        super().__post_init__()
        self.require = as_globs(self.require, "Rules: require")
        self.optional = as_globs(self.optional, "Rules: optional")
        self.except_roles = as_globs(self.except_roles, "Rules: except_roles")
        self.roles = None if self.roles is None else as_globs(self.roles, "Rules: roles")
        for option in ("require", "roles", "tools"):
            if getattr(self, option) == []:
                raise ConfigError(f"Rules: {option} is empty, so that nothing would be checked.")
        self._conditions = [Condition(text, f"Rules: require[{index}]") for index, text in enumerate(self.require)]
        self._names = {name for condition in self._conditions for name in condition.names}
        self._validators: dict[str, tuple[Json, Validator]] = {}

    async def handle(self, call: ToolCall, call_next: CallNext) -> ToolMessage:
        caller = call.context.caller
        if not self._applies_to(caller):
            return await call_next(call)
        try:
            arguments = self._with_defaults(call.tool, call.tool.decoded(dict(call.arguments)))
            for view in self._views(call.tool, arguments):
                for condition in self._conditions:
                    if not condition.holds(view, caller, self.optional):
                        raise ToolRefusedError(self.message or f"Its arguments must satisfy {condition.text!r}.")
        except ToolRefusedError as broken:
            raise ToolRefusedError(f"Tool {call.name!r} was refused by a rule. {broken}") from None
        except (ToolInvocationError, ValueError, RecursionError) as error:
            reason = " ".join(filter(None, [str(error), self.message]))
            raise ToolRefusedError(f"Tool {call.name!r} was refused, as a rule cannot be evaluated: {reason}") from None
        return await call_next(replace(call, arguments=arguments))

    def _applies_to(self, caller: Caller) -> bool:
        held = set(caller.roles)
        return held.isdisjoint(self.except_roles) and (self.roles is None or not held.isdisjoint(self.roles))

    def _with_defaults(self, tool: Tool, arguments: Json) -> Json:
        """A default that a rule has read is sent along, since a server's real one may not be the one it lists."""
        filled = dict(arguments)
        for name, schema in tool.parameters.get("properties", {}).items():
            default = schema.get("default") if isinstance(schema, dict) else None
            if name in self._names and name not in arguments and default is not None:
                filled[name] = deepcopy(default)
        return filled

    def _views(self, tool: Tool, arguments: Json) -> list[Json]:
        """The arguments as they are sent, and as a function gets them if its types change them."""
        sent = json_value({name: value for name, value in arguments.items() if name not in tool.hidden})
        self._require_fit(tool, sent)
        signature = tool.call_signature
        converted = signature.convert(arguments, tool.hidden) if signature.parameters else {}
        given_as = {name: signature.python_name(name) for name in self._names - tool.hidden}
        changed = json_value({name: converted[own] for name, own in given_as.items() if own in converted})
        return [sent] if all(sent.get(name) == value for name, value in changed.items()) else [sent, sent | changed]

    def _require_fit(self, tool: Tool, sent: Json) -> None:
        """A server may read "yes" as true, or `Repo` as `repo`, after a rule has passed them as something else."""
        schema = tool.parameters
        if self._validators.get(tool.name, (None,))[0] is not schema:
            self._validators[tool.name] = (schema, Validator(schema, check_patterns=False))
        required = schema.get("required", ())
        given = {name: value for name, value in sent.items() if value is not None or name in required}
        if problems := self._validators[tool.name][1].problems(given):
            raise ToolArgumentError(f"{'; '.join(problems)}.")
        is_open = "properties" not in schema or schema.get("additionalProperties") or schema.get("patternProperties")
        guarded = set(map(_folded, self._names))
        for name in sent.keys() - schema.get("properties", {}).keys():
            if not is_open or (name not in self._names and _folded(name) in guarded):
                raise ToolArgumentError(f"there is no parameter {shorten(name)!r}.")


def _folded(name: str) -> str:
    return name.casefold().replace("_", "").replace("-", "")
