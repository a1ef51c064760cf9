"""Haystack's State, as our tools read and write it."""

from typing import Any

from haystack.components.agents import State as AgentState

from mcpbridge.core.state import Merge, State, copied


class SharedState(State):
    """The Agent's State. Writes are merged by its schema's handlers, and reach it once the call has succeeded."""

    def __init__(self, agents: AgentState) -> None:
        super().__init__(agents.data)
        self._agents = agents
        self._written: set[str] = set()

    def set(self, key: str, value: Any, handler: Merge | None = None) -> None:
        if key not in self._agents.schema:
            raise ValueError(f"The Agent's state_schema has no {key!r}. Add it there.")
        if key in self.data and key not in self._written:
            self.data[key] = copied(self.data[key])  # a handler may change the Agent's own value in place
        super().set(key, value, handler or self._agents.schema[key]["handler"])
        self._written.add(key)

    def commit(self) -> None:
        for key in self._written:
            self._agents.set(key, self.data[key], handler_override=lambda _, new: new)
