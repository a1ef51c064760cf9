"""Something that a caller reads by URI."""

import re
from base64 import b64encode
from collections.abc import Callable, Mapping
from typing import Any

from mcpbridge.core.content import Json, ResourceContents
from mcpbridge.core.context import Context
from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.tools import changes
from mcpbridge.tools.outputs import json_text
from mcpbridge.tools.templated import Templated


class Resource(Templated):
    """A URI, or a URI template such as `notes://{name}` whose variables are the function's parameters.

    The function returns text, bytes, `ResourceContents` (or a list of them), or anything else as JSON.
    It raises `ResourceNotFoundError` for a URI that fits the template and names nothing.
    """

    def __init__(
        self,
        uri: str,
        function: Callable[..., Any],
        *,
        mime_type: str | None = None,
        size: int | None = None,
        annotations: Json | None = None,
        **options: Any,
    ) -> None:
        super().__init__(function, **options)
        self.uri, self.mime_type, self.size, self.annotations = uri, mime_type, size, annotations
        variables = {name for group in re.findall(r"\{(.*?)\}", uri) for name in re.findall(r"(?<![:\w])\w+", group)}
        self.is_template = bool(variables)
        signature = self._signature
        filled = {*signature.context_names, *signature.state_names}
        taken = {name: each for name, each in signature.parameters.items() if name not in filled}
        required = {name for name, parameter in taken.items() if parameter.required}
        if mismatched := (required - variables) | (set() if signature.takes_any else variables - taken.keys()):
            raise ValueError(f"Resource {uri!r}: {min(mismatched)!r} must be both in the URI and a parameter.")

    def read(self, uri: str | None = None, variables: Mapping[str, Any] | None = None) -> list[ResourceContents]:
        return run_blocking(self.read_async(uri, variables))

    async def read_async(
        self, uri: str | None = None, variables: Mapping[str, Any] | None = None, context: Context | None = None
    ) -> list[ResourceContents]:
        """The contents at `uri`, which for a template is the one that `variables` were matched from."""
        value = await self._run(variables or {}, context)
        items = value if isinstance(value, list) and value else [value]
        if all(isinstance(item, ResourceContents) for item in items):
            return items
        uri = uri or self.uri
        if isinstance(value, bytes | bytearray):
            blob = b64encode(value).decode()
            return [ResourceContents(uri, blob=blob, mime_type=self.mime_type or "application/octet-stream")]
        if isinstance(value, str):
            return [ResourceContents(uri, text=value, mime_type=self.mime_type or "text/plain")]
        return [ResourceContents(uri, text=json_text(value), mime_type=self.mime_type or "application/json")]

    def notify_updated(self, uri: str | None = None) -> None:
        """Tell subscribers that the contents have changed. A template names the URI. Safe from any thread."""
        changes.resource_updated(uri or self.uri)

    async def follow(self, uri: str) -> Callable[[], None]:
        """Make updates to `uri` reach `changes` until the returned function is called. Local ones always do."""
        return lambda: None

    def _to_data(self) -> Json:
        return {
            **super()._to_data(),
            **{key: getattr(self, key) for key in ("uri", "mime_type", "size", "annotations")},
        }


def resource(uri: str, **options: Any) -> Callable[[Callable[..., Any]], Resource]:
    """`Resource` as a decorator: `@resource("notes://{name}")`."""
    if not isinstance(uri, str):
        raise TypeError('A resource needs a URI: write @resource("scheme://path").')
    return lambda function: Resource(uri, function, **options)
