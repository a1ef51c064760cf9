"""Links from the names in a docstring or a type to their own entries."""

import re
from collections.abc import Mapping

_IN_TEXT = re.compile(r"`([^`]+)`")
_IN_TYPE = re.compile(r"'[^']*'|\w+|[\[\]*<]")


class Links:
    """Takes each name's anchor. One such as `tool` is not linked, since it is also an argument's name."""

    def __init__(self, anchors: Mapping[str, str]) -> None:
        self._anchors = {name: anchor for name, anchor in anchors.items() if not name.isalpha() or name[0].isupper()}

    def in_text(self, text: str) -> str:
        return _IN_TEXT.sub(lambda found: self._linked(found[1], found[0]), text)

    def in_type(self, text: str) -> str:
        return _IN_TYPE.sub(lambda found: self._linked(found[0], re.sub(r"([\[\]*<])", r"\\\1", found[0])), text)

    def _linked(self, name: str, shown: str) -> str:
        return f"[{shown}](#{self._anchors[name]})" if name in self._anchors else shown
