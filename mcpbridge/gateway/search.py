"""Putting what is served behind a search, for a config's `search` and for `serve --search`."""

from collections.abc import Sequence

from mcpbridge.config.models import Config
from mcpbridge.core.errors import ConfigError
from mcpbridge.invoker.search.toolset import Embeddings, SearchableToolset
from mcpbridge.tools.toolset import Toolset


def behind_search(tools: Toolset, pinned: Sequence[str], embeddings: Embeddings) -> Toolset:
    """Where they are behind one already, the pins are added to its own, and `embeddings` replaces its own.

    Raises:
        ConfigError: `embeddings` names no model, or its extra is not installed.
    """
    inner = tools
    while type(inner) is Toolset and len(inner.members) == 1 and isinstance(inner.members[0], Toolset):
        inner = inner.members[0]
    if type(inner) is SearchableToolset:
        tools, pinned, embeddings = Toolset(inner.members), [*inner.pinned, *pinned], embeddings or inner.embeddings
    try:
        return SearchableToolset(tools, pinned, embeddings=embeddings)
    except ImportError as error:
        raise ConfigError(str(error)) from None


def as_configured(tools: Toolset, config: Config) -> Toolset:
    """Raises ConfigError as `behind_search` does."""
    if config.search is None:
        return tools
    embeddings: Embeddings = config.search.embeddings
    if isinstance(embeddings, str) and (config.base / embeddings).is_dir():
        embeddings = config.base / embeddings
    try:
        return behind_search(tools, config.search.pin, embeddings)
    except ConfigError as error:
        raise ConfigError(f"{config.path}: search.embeddings: {error}") from None
