"""What each of many verified callers can do, for the servers that are theirs alone."""

from mcpbridge.core.callers import Audience, Caller
from mcpbridge.core.content import Json
from mcpbridge.tools.callers.identity import RecentCallers

_PARTS = {"elicitation": ("form", "url"), "sampling": ("context", "tools"), "roots": ()}


class ManyCallers(Audience):
    """One person may have several clients, which share a server. It is told all that any of them has declared."""

    def __init__(self) -> None:
        self._declared: RecentCallers[list[Json]] = RecentCallers()

    def meet(self, caller: Caller, capabilities: Json, extensions: Json) -> None:
        kept = self._declared.lasting(caller, _nothing_yet)
        known = dict(kept[0]) if kept else {}
        for name, declared in capabilities.items():
            parts: Json = {part: {} for part in _PARTS.get(name, ()) if part in declared}
            if name == "elicitation" and not parts:
                parts = {"form": {}}  # which was the only kind when it had no name
            elif name == "roots":
                parts = {"listChanged": True}  # they do change, when another of the caller's clients calls
            known[name] = {**known.get(name, {}), **parts}
        kept[:] = [known | {key: each for key, each in extensions.items() if each}]

    def capabilities_of(self, caller: Caller) -> Json | None:
        kept = self._declared.lasting(caller, _nothing_yet)
        return kept[0] if kept else None


def _nothing_yet(caller: Caller) -> list[Json]:
    return []
