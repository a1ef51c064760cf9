"""What MkDocs calls during a build, in this order."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

from manual.navigation import navigation, table_of_contents
from manual.pages import Pages
from manual.repository import Repository

_HOME = "docs/README.md"
_repository: Repository
_pages: Pages
_paths: dict[str, str]
"""Each page's path in the repository, by its place in the site."""


def on_files(files: Files, config: MkDocsConfig) -> None:
    global _repository, _pages, _paths
    _repository = Repository(Path(config.docs_dir).parent)
    _pages = Pages(_repository)
    _paths = {_repository.place_in_site(path): path for path in _pages.documents}
    for path in [*_pages.documents, *sorted(_pages.assets)]:
        place = _repository.place_in_site(path)
        if place not in files.src_uris:
            content = (_repository.root / path).read_bytes() if path in _pages.assets else b""
            files.append(File.generated(config, place, content=content, inclusion=InclusionLevel.NOT_IN_NAV))
    config.nav = navigation(_pages.documents[_HOME], _page_at)


def _page_at(address: str) -> str | None:
    target = _pages.target_of(address, _HOME)
    if target is None or target not in _pages.documents:
        return None
    return _repository.place_in_site(target)


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    return ""  # so that MkDocs' own parser has nothing to misread


def on_page_content(html: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    path = _paths[page.file.src_uri]
    headings = _pages.documents[path].headings
    page.toc = table_of_contents(headings)
    page.meta["title"] = headings[0].title if headings else path
    if not path.endswith(".md"):
        page.meta["search"] = {"exclude": True}

    def url_of(target: str) -> str:
        return files.src_uris[_repository.place_in_site(target)].url_relative_to(page.file)

    return _pages.html(path, url_of)
