"""Every page of the site: those in docs/, and whatever their links lead to. Links are checked here."""

import posixpath
from collections.abc import Callable
from urllib.parse import quote, unquote, urlsplit

from manual.markdown import Document
from manual.problems import report
from manual.reference.commands import commands_reference
from manual.reference.config import config_reference
from manual.reference.python import python_reference
from manual.repository import Repository

_GENERATED: dict[str, Callable[[], str]] = {
    "docs/reference/commands.md": commands_reference,
    "docs/reference/config.md": config_reference,
    "docs/reference/python.md": python_reference,
}
_MARK = "<!-- `make docs` replaces the rest of this page. -->"


class Pages:
    """Pages go by their path in the repository, which is where their relative links start."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self.documents: dict[str, Document] = {}
        self.assets: set[str] = set()
        """Linked files that are no pages, such as images."""
        root = repository.root
        waiting = [path.relative_to(root).as_posix() for path in sorted((root / "docs").rglob("*.md"))]
        while waiting:
            path = waiting.pop(0)
            if path not in self.documents:
                waiting += self._read(path)

    def _read(self, path: str) -> list[str]:
        """Returns the paths that it links to."""
        if not self._repository.place_in_site(path).endswith(".md"):
            self.assets.add(path)
            return []
        text = self._repository.as_markdown(path)
        if path in _GENERATED:
            text = text.partition(_MARK)[0] + _GENERATED[path]()
        document = self.documents[path] = Document(text)
        targets = [self.target_of(str(token.attrs[name]), path) for token, name in document.links()]
        return [target for target in targets if target and self._repository.has(target)]

    def target_of(self, address: str, path: str) -> str | None:
        """The path that a link on this page names, or None for a link to the web."""
        parts = urlsplit(address)
        if parts.scheme or parts.netloc:
            return None
        if not parts.path:
            return path
        folder = path if (self._repository.root / path).is_dir() else posixpath.dirname(path)
        return posixpath.normpath(posixpath.join(folder, unquote(parts.path)))

    def html(self, path: str, url_of: Callable[[str], str]) -> str:
        """Render a page. `url_of` gives the address at which this page finds another path."""
        document = self.documents[path]
        for token, name in document.links():
            address = str(token.attrs[name])
            target = self.target_of(address, path)
            if target is None:
                continue
            if not self._repository.has(target):
                report(f"{path} links to {address}, which is not in the repository.")
                continue
            anchor = unquote(urlsplit(address).fragment)
            if anchor and anchor not in self._anchors_of(target):
                report(f"{path} links to {address}, but {target} has no such heading.")
            token.attrSet(name, url_of(target) + (f"#{quote(anchor)}" if anchor else ""))
        return document.html()

    def _anchors_of(self, path: str) -> list[str]:
        return [heading.anchor for heading in self.documents[path].headings] if path in self.documents else []
