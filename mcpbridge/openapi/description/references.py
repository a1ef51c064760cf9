"""Following `$ref`s when they are needed: within a description, to files beside it, or on its own origin."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit
from urllib.request import url2pathname

from mcpbridge.core.content import Json
from mcpbridge.core.errors import MCPBridgeError
from mcpbridge.core.schema.reshaping import follow_pointer
from mcpbridge.core.text import shorten
from mcpbridge.openapi.description.parsing import read_file

_MOST_DOCUMENTS = 5000
_LONGEST_CHAIN = 64
Load = Callable[[str], Any]
"""From an absolute address to the document there. Raises MCPBridgeError if it may not, or cannot, be read."""


class Unusable(ValueError):
    """A part of a description has no meaning that we can honour. The text is the end of a sentence."""


class References:
    """A description with the documents that it refers to.

    Args:
        root: The description.
        address: Its URL, which starts with `file:` for a local one. A mapping has none.
        load: Reads another document.
    """

    def __init__(self, root: Json, address: str = "", load: Load | None = None) -> None:
        self.root, self._address, self._load = root, address, load
        self._documents: dict[str, Any] = {"": root, address: root}
        self._failures: dict[str, str] = {}
        self._targets: dict[str, Any] = {}

    def target(self, reference: str) -> Any:
        """Raises Unusable if it leads nowhere, or to where we may not go."""
        if reference not in self._targets:
            address, _, pointer = reference.partition("#")
            self._targets[reference] = follow_pointer(self._document(address, reference), f"#{pointer}")
        if self._targets[reference] is None:
            raise Unusable(f"the reference {shorten(reference)!r} leads nowhere.")
        return self._targets[reference]

    def followed(self, node: Any) -> Json:
        """The object that `node` is or refers to. What stands beside a reference wins over what it leads to.

        Raises:
            Unusable: There is none.
        """
        for _ in range(_LONGEST_CHAIN):
            if not isinstance(node, dict):
                raise Unusable(f"{shorten(repr(node), 60)} stands where an object belongs.")
            if not isinstance(node.get("$ref"), str):
                return node
            beside = {key: value for key, value in node.items() if key != "$ref"}
            node = self.target(node["$ref"])
            if beside and isinstance(node, dict):
                node = node | beside
        raise Unusable("its references go round in a circle.")

    @property
    def other_addresses(self) -> list[str]:
        """Those of the documents that have been read for a reference."""
        return [address for address in self._documents if address not in ("", self._address)]

    def _document(self, address: str, reference: str) -> Any:
        if address:
            address = _joined(self._address, address)
        if address not in self._documents and address not in self._failures:
            if self._load is None:
                self._failures[address] = "A description that is given as a mapping can refer only to itself."
            elif len(self._documents) + len(self._failures) > _MOST_DOCUMENTS:
                self._failures[address] = f"A description may refer to {_MOST_DOCUMENTS} documents."
            else:
                try:
                    self._documents[address] = _with_absolute_references(self._load(address), address)
                except MCPBridgeError as error:
                    self._failures[address] = str(error)
        if address in self._failures:
            raise Unusable(f"the reference {shorten(reference)!r} cannot be followed. {self._failures[address]}")
        return self._documents[address]


def _joined(base: str, address: str) -> str:
    try:
        return urljoin(base, address)
    except ValueError:
        raise Unusable(f"the reference {shorten(address)!r} is no URL.") from None


def _with_absolute_references(document: Any, address: str) -> Any:
    """So that a part of it means the same wherever it is used."""
    unvisited = [document]
    while unvisited:
        node = unvisited.pop()
        if isinstance(node, list):
            unvisited += node
        elif isinstance(node, dict):
            unvisited += node.values()
            if isinstance(node.get("$ref"), str):
                node["$ref"] = _joined(address, node["$ref"])
    return document


def path_of(address: str) -> Path:
    """From a `file:` URL."""
    parts = urlsplit(address)
    return Path(url2pathname(f"//{parts.netloc}{parts.path}" if parts.netloc else parts.path))


def files_beside(description: Path) -> Load:
    """Reads the files in a description's folder and below it. A link that leads out of there is not followed."""
    folder = Path(os.path.realpath(description.parent))
    own = urlsplit(description.as_uri())

    def load(address: str) -> Any:
        parts = urlsplit(address)
        if (parts.scheme, parts.netloc) == (own.scheme, own.netloc):
            path = Path(os.path.realpath(path_of(address)))
            if path.is_relative_to(folder):
                if path.exists() and not path.is_file():
                    raise MCPBridgeError(f"{path} is no regular file.")
                return read_file(path)
        raise MCPBridgeError("A local description can refer only to the files in its folder and below it.")

    return load
