"""Files and folders outside docs/ as pages, since the site has no hosted repository to link to."""

import posixpath
from pathlib import Path
from urllib.parse import quote

from pathspec import GitIgnoreSpec
from pygments.lexers import find_lexer_class_for_filename

from manual.markdown import fenced

_IMAGES = (".gif", ".jpeg", ".jpg", ".png", ".svg", ".webp")


class Repository:
    """Paths here start at its root, and have forward slashes."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._ignored = GitIgnoreSpec.from_lines([".git", *(root / ".gitignore").read_text("utf-8").splitlines()])

    def has(self, path: str) -> bool:
        """What git ignores does not count: a clone lacks it, and it may hold secrets."""
        found = self.root / path
        if path.startswith(("..", "/")) or not found.exists():
            return False
        return not self._ignored.match_file(f"{path}/" if found.is_dir() else path)

    def place_in_site(self, path: str) -> str:
        if path.startswith("docs/") and (self.root / path).is_file():
            return path.removeprefix("docs/")
        place = f"repository/{path}".replace("/.", "/dot-")  # web servers and MkDocs hide such names
        return place if path.endswith((".md", *_IMAGES)) else f"{place}.md"

    def as_markdown(self, path: str) -> str:
        found = self.root / path
        if found.is_dir():
            return f"# `{path}/`\n\n{self._listing(path)}"
        try:
            text = found.read_text("utf-8")
        except UnicodeDecodeError:
            return f"# `{path}`\n\nThis file is not text. Open it in the repository."
        if found.suffix == ".md":
            return text
        lexer = find_lexer_class_for_filename(found.name)
        language = lexer.aliases[0] if lexer and lexer.aliases else "text"
        return f"# `{path}`\n\n{fenced(text, language)}"

    def _listing(self, folder: str) -> str:
        lines = []
        for child in sorted((self.root / folder).iterdir()):
            if self.has(posixpath.normpath(f"{folder}/{child.name}")):
                name = f"{child.name}/" if child.is_dir() else child.name
                lines.append(f"- [`{name}`]({quote(name)})")
        return "\n".join(lines)
