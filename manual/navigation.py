"""The site's navigation from the home page, and a page's table of contents from its headings."""

from collections.abc import Callable, Sequence
from html import escape
from typing import Any

from markdown_it.token import Token
from mkdocs.structure.toc import AnchorLink, TableOfContents

from manual.markdown import Document, Heading, text_of

Entries = list[dict[str, Any]]


def navigation(home: Document, page_at: Callable[[str], str | None]) -> Entries:
    """Each `##` is a section and each `###` a group in it. Each bullet that begins with a link is a page.

    Args:
        home: The home page.
        page_at: Gives the page that a link leads to, or None if it leads elsewhere.
    """
    top: Entries = [{"Home": "README.md"}]
    section = group = top
    listed = {"README.md", None}
    for index, token in enumerate(home.tokens):
        if token.type == "heading_open" and token.tag in ("h2", "h3"):
            title = text_of(home.tokens[index + 1].children or [])
            group = []
            if token.tag == "h2":
                top.append({title: group})
                section = group
            else:
                section.append({title: group})
        elif token.type == "list_item_open" and (link := _leading_link(home.tokens[index + 2].children or [])):
            title, address = link
            page = page_at(address)
            if page not in listed:
                listed.add(page)
                group.append({title: page})
    return _without_empty(top)


def _leading_link(parts: list[Token]) -> tuple[str, str] | None:
    kinds = [part.type for part in parts]
    if kinds[:1] != ["link_open"]:
        return None
    return text_of(parts[: kinds.index("link_close")]), str(parts[0].attrs["href"])


def _without_empty(entries: Entries) -> Entries:
    kept = []
    for entry in entries:
        ((title, content),) = entry.items()
        if isinstance(content, list):
            content = _without_empty(content)
        if content:
            kept.append({title: content})
    return kept


def table_of_contents(headings: Sequence[Heading]) -> TableOfContents:
    top: list[AnchorLink] = []
    parents: list[AnchorLink] = []
    for heading in headings:
        if heading.level > 3:
            continue
        link = AnchorLink(escape(heading.title), heading.anchor, heading.level)
        parents = [parent for parent in parents if parent.level < link.level]
        siblings = parents[-1].children if parents else top
        siblings.append(link)
        parents.append(link)
    return TableOfContents(top)
