"""Markdown as GitHub reads it. MkDocs' own parser differs on lists, on `\\|` in tables and on anchors."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from itertools import pairwise
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

_OWN_ANCHOR = re.compile(r" \{#([\w.-]+)\}$")  # only generated pages have these, since GitHub would show them


@dataclass(frozen=True)
class Heading:
    level: int
    title: str
    anchor: str


class Document:
    """A parsed page, whose links may be changed before it is rendered."""

    def __init__(self, text: str) -> None:
        self.tokens = _PARSER.parse(text)
        self.headings: list[Heading] = []
        for opening, inline in pairwise(self.tokens):
            if opening.type == "heading_open":
                self._add_heading(opening, inline.children or [])

    def _add_heading(self, opening: Token, parts: list[Token]) -> None:
        own = _OWN_ANCHOR.search(text_of(parts))
        if own:
            parts[-1].content = parts[-1].content.removesuffix(own[0])
        title = text_of(parts)
        anchor = own[1] if own else self._free_anchor(title)
        opening.attrSet("id", anchor)
        self.headings.append(Heading(int(opening.tag[1]), title, anchor))
        permalink = f'<a class="headerlink" href="#{escape(anchor)}" title="Link to this section">&para;</a>'
        parts.append(Token("html_inline", "", 0, content=permalink))

    def _free_anchor(self, title: str) -> str:
        taken = {heading.anchor for heading in self.headings}
        anchor = slug = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
        repeats = 0
        while anchor in taken:
            repeats += 1
            anchor = f"{slug}-{repeats}"
        return anchor

    def links(self) -> Iterator[tuple[Token, str]]:
        """Each link and image, with the name of the attribute that holds its address."""
        for block in self.tokens:
            for token in block.children or ():
                if token.type == "link_open":
                    yield token, "href"
                elif token.type == "image":
                    yield token, "src"

    def html(self) -> str:
        return str(_PARSER.renderer.render(self.tokens, _PARSER.options, {}))


def text_of(parts: Sequence[Token]) -> str:
    return "".join(part.content for part in parts if part.type in ("text", "code_inline"))


def fenced(code: str, language: str) -> str:
    """A code block, whatever backticks the code has."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{code.rstrip()}\n{fence}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Nothing, if there are no rows."""
    if not rows:
        return ""
    lines = []
    for row in [header, ["---"] * len(header), *rows]:
        cells = [" ".join(cell.split()).replace("|", "\\|") for cell in row]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _render_fence(renderer: Any, tokens: Sequence[Token], index: int, options: Any, env: Any) -> str:
    language = tokens[index].info.strip().partition(" ")[0]
    if language == "console" and not tokens[index].content.startswith("$ "):
        language = "bash"  # with no prompts, the console lexer would take it all for output
    try:
        lexer = get_lexer_by_name(language)
    except ClassNotFound:
        lexer = get_lexer_by_name("text")
    return highlight(tokens[index].content, lexer, HtmlFormatter(wrapcode=True))


_PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
_PARSER.add_render_rule("fence", _render_fence)
