"""One rule of the `Rules` middleware: a JMESPath expression that is true, false, or cannot be evaluated."""

import re
from collections.abc import Sequence
from typing import Any

import jmespath
from jmespath import functions
from jmespath.visitor import TreeInterpreter

from mcpbridge.core.callers import Caller, climbs
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError, ToolInvocationError
from mcpbridge.invoker.expressions import Expression, Functions

_JSON_TYPES = {bool: "true or false", int: "a number", float: "a number", str: "text", list: "a list"}


class _RuleFunctions(Functions):
    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    @functions.signature()
    def _func_caller(self) -> Json:
        who = self._caller
        return {"name": who.name, "roles": list(who.roles), "scopes": list(who.scopes), "claims": dict(who.claims)}

    @functions.signature({"types": ["string"]})
    def _func_lower(self, text: str) -> str:
        return text.lower()

    @functions.signature({"types": ["string"]}, {"types": ["string"]})
    def _func_is_within(self, path: str, folder: str) -> bool:
        """`starts_with` would pass both /srv/docs-private and /srv/docs/../keys."""
        return not climbs(path) and re.match(re.escape(folder.rstrip("/\\")) + r"([/\\]|\Z)", path) is not None


class _StrictInterpreter(TreeInterpreter):
    """To JMESPath "5" is simply not 5, though a server may well take one for the other."""

    def visit_comparator(self, node: Any, value: Any) -> Any:
        left, right = (self.visit(child, value) for child in node["children"])
        is_test_for_null = node["value"] in ("eq", "ne") and (left is None or right is None)
        if not is_test_for_null and _type_of(left) != _type_of(right):
            raise TypeError(f"it compares {_type_of(left)} with {_type_of(right)}")
        answer = super().visit_comparator(node, value)
        if answer is None:
            raise TypeError("only numbers and text have an order")
        return answer


class Condition(Expression):
    """Raises ConfigError if it could never run."""

    functions = _RuleFunctions
    example = "repo == 'website'"

    def __init__(self, text: str, place: str) -> None:
        super().__init__(text, place)
        # JMESPath reads both as the name of an argument.
        for word in self.names & {"true", "false", "null"}:
            raise ConfigError(f"{place}: write {word} between backticks, as in force == `{word}`.")
        if re.search(r'[=!]=\s*"', re.sub(r"'[^']*'|`[^`]*`", "", text)):
            raise ConfigError(f"{place}: write text in single quotes, as in {self.example}.")

    @property
    def names(self) -> set[str]:
        """The arguments that it reads by name."""
        return {read.path[0] for read in self.reads if read.path}

    def holds(self, arguments: Json, caller: Caller, optional: Sequence[str]) -> bool:
        """Raises ToolInvocationError if it cannot be evaluated, as when it reads a value that is not there."""
        for read in self.reads:
            value: Any = arguments
            for depth, key in enumerate(read.path, 1):
                value, name = value.get(key) if isinstance(value, dict) else None, ".".join(read.path[:depth])
                if value is None and name not in optional and ".".join(read.path) not in optional:
                    raise ToolInvocationError(f"{self.text!r} needs a value for {name!r}.")
                if value is None:
                    break
        answer = self.evaluate(arguments, _StrictInterpreter(jmespath.Options(custom_functions=_RuleFunctions(caller))))
        if not isinstance(answer, bool):
            raise ToolInvocationError(f"{self.text!r} gives {_type_of(answer)}, and not true or false.")
        return answer


def _type_of(value: Any) -> str:
    return (
        "null"
        if value is None
        else next((name for cls, name in _JSON_TYPES.items() if isinstance(value, cls)), "an object")
    )
