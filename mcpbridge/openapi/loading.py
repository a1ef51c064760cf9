"""Getting a description from wherever it is: a file, a URL, a mapping or an app."""

import asyncio
from collections.abc import Mapping
from typing import Any

import httpx2

from mcpbridge.core.errors import ConfigError, MCPBridgeError, MCPConnectionError
from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.openapi.calls.drafts import Draft
from mcpbridge.openapi.calls.sending import Access, Answer, Sender, origin_of
from mcpbridge.openapi.description.api import require_description
from mcpbridge.openapi.description.parsing import MAX_BYTES, TOO_LARGE, parse
from mcpbridge.openapi.description.references import References
from mcpbridge.tools.outputs import json_value

_ACCEPT = "application/json, application/yaml;q=0.9, */*;q=0.1"


def from_mapping(description: Mapping[Any, Any]) -> References:
    """A YAML loader may have left dates in it, and numbers as keys."""
    try:
        return References(require_description(json_value(description), "The mapping"))
    except (ValueError, RecursionError) as error:
        if isinstance(error, ConfigError):
            raise
        raise ConfigError("The mapping holds itself, or is nested too deeply. Leave its $refs unresolved.") from None


class Fetcher:
    """Fetches a description, and the documents on its origin that it refers to. Its methods block a worker thread.

    Args:
        accesses: What to send, in turn, for as long as the server answers 401 or 403.
    """

    def __init__(self, sender: Sender, loop: asyncio.AbstractEventLoop, accesses: list[Access]) -> None:
        self._sender, self._loop, self._accesses = sender, loop, accesses
        self._home: httpx2.URL | None = None

    def references(self, url: httpx2.URL, name: str) -> References:
        answer = self._get(url)
        self._home = answer.response.url.copy_with(query=None)
        if "html" in answer.response.headers.get("content-type", "") and answer.body.lstrip().startswith(b"<"):
            raise ConfigError(f"{name} is a web page. Give the URL of the description itself, such as /openapi.json.")
        return References(require_description(parse(answer.body, name), name), str(self._home), self._load)

    def _load(self, address: str) -> Any:
        try:
            url = httpx2.URL(address)
            if self._may_go_to(url):
                return parse(self._get(url).body, address)
        except MCPBridgeError:
            raise
        except Exception as error:
            raise MCPBridgeError(f"It cannot be fetched ({type(error.__cause__ or error).__name__}).") from None
        raise MCPBridgeError("A description at a URL can refer only to its own origin.")

    def _may_go_to(self, url: httpx2.URL) -> bool:
        return self._home is None or origin_of(url) == origin_of(self._home)

    def _get(self, url: httpx2.URL) -> Answer:
        draft = Draft("GET", headers={"Accept": _ACCEPT})
        for access in self._accesses:
            answer = run_blocking(self._sender.send(url, draft, access, MAX_BYTES, self._may_go_to), self._loop)
            if answer.response.status_code not in (401, 403):
                break
        if not answer.response.is_success:
            status = f"HTTP {answer.response.status_code} {answer.response.reason_phrase}".strip()
            raise MCPConnectionError(f"the request for the description was answered with {status}.")
        if not answer.is_whole:
            raise ConfigError(f"The answer {TOO_LARGE}")
        return answer
