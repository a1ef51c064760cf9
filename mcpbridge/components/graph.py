"""The connections between a pipeline's steps, found by either end."""

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple


class Connection(NamedTuple):
    sender: str
    output: str
    receiver: str
    input: str


class Graph:
    """It has no cycle. Connections keep the order in which they were made."""

    def __init__(self) -> None:
        self.connections: list[Connection] = []
        self._into: dict[str, dict[str, list[Connection]]] = {}
        self._out_of: dict[str, list[Connection]] = {}

    def into(self, step: str, name: str | None = None) -> list[Connection]:
        """Those that end at one input of a step, or at any."""
        by_input = self._into.get(step, {})
        if name is not None:
            return by_input.get(name, [])
        return [each for connections in by_input.values() for each in connections]

    def out_of(self, step: str) -> list[Connection]:
        return self._out_of.get(step, [])

    def add(self, new: Connection) -> None:
        """Raises ValueError if it would close a cycle."""
        if new.sender == new.receiver or (new.sender in self._into and new.receiver in self._out_of):
            self._refuse_cycle(new)
        self.connections.append(new)
        self._into.setdefault(new.receiver, {}).setdefault(new.input, []).append(new)
        self._out_of.setdefault(new.sender, []).append(new)

    def sorter(self, steps: Iterable[str]) -> "TopologicalSorter[str]":
        return TopologicalSorter({name: [each.sender for each in self.into(name)] for name in steps})

    def _refuse_cycle(self, new: Connection) -> None:
        sorter = self.sorter(self._into)
        sorter.add(new.receiver, new.sender)
        try:
            sorter.prepare()
        except CycleError as error:
            raise ValueError(f"That connection would close a cycle: {' -> '.join(error.args[1])}.") from None
