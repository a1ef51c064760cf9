"""Something that a caller reads by URI."""

import re
from base64 import b64encode
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Protocol, Unpack, overload

from mcpbridge.core.adapters import as_ours
from mcpbridge.core.content import AudioContent, EmbeddedResource, ImageContent, Json, ResourceContents, TextContent
from mcpbridge.core.context import Context
from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.tools.changes import ChangeFeed, Changing
from mcpbridge.tools.from_function import P, R
from mcpbridge.tools.outputs import as_block, is_block, json_text, with_result_keys
from mcpbridge.tools.signatures.hints import Hints, in_mcp_spelling
from mcpbridge.tools.templated import Templated, TemplatedOptions


class ResourceOptions(TemplatedOptions, total=False):
    mime_type: str | None
    size: int | None
    annotations: Hints | None


class RelayedContents(list[ResourceContents]):
    """The contents that a server gave, with the other fields of its result."""

    extra: Json


class Resource(Templated, Changing):
    """A URI, or a URI template such as `notes://{name}` whose variables are the function's parameters.

    The function returns text, bytes, `ResourceContents` (or a list of them), or anything else as JSON. It raises
    `ResourceNotFoundError` for a URI that fits the template and names nothing.

    Args:
        uri: The URI or template. A variable written as `{+path}` also matches slashes.
        function: Gives the contents.
        mime_type: By default, what suits the function's value.
        size: Its size in bytes, if that is known.
        annotations: MCP's hints, such as `audience`.
        options: As for `Prompt`.

    Raises:
        ValueError: The template's variables and the function's parameters differ.
    """

    def __init__(
        self,
        uri: str,
        function: Callable[..., Any],
        *,
        mime_type: str | None = None,
        size: int | None = None,
        annotations: Hints | None = None,
        **options: Unpack[TemplatedOptions],
    ) -> None:
        self.uri, self.mime_type, self.size = uri, mime_type, size
        self.annotations: Any = annotations
        self._change_feed = ChangeFeed()  # now, so that a copy under another URI shares it
        super().__init__(function, **options)

    def _read_function(self) -> None:
        super()._read_function()
        uri = self.uri
        variables = {name for group in re.findall(r"\{(.*?)\}", uri) for name in re.findall(r"(?<![:\w])\w+", group)}
        self.is_template = bool(variables)
        self.annotations = in_mcp_spelling(self.annotations)
        signature = self._signature
        variables = set(map(signature.python_name, variables))
        filled = {*signature.context_names, *signature.state_names, *signature.inputs_from_state.values()}
        taken = {name: each for name, each in signature.parameters.items() if name not in filled}
        required = {name for name, parameter in taken.items() if parameter.required}
        mismatched = required - variables
        if not signature.takes_any:
            mismatched |= variables - taken.keys()
        if mismatched:
            raise ValueError(f"Resource {uri!r}: {min(mismatched)!r} must be both in the URI and a parameter.")

    def read(self, uri: str | None = None, variables: Mapping[str, Any] | None = None) -> list[ResourceContents]:
        """The sync variant of `read_async`."""
        return run_blocking(self.read_async(uri, variables))

    async def read_async(
        self, uri: str | None = None, variables: Mapping[str, Any] | None = None, context: Context | None = None
    ) -> list[ResourceContents]:
        """Run the function, and return the contents.

        Args:
            uri: For a template, the URI that is being read.
            variables: For a template, the values of its variables in that URI.
            context: The `Context` that the function gets. A server passes one.

        Raises:
            ResourceNotFoundError: The URI names nothing.
            ToolInvocationError: The variables do not fit, or the function failed.
        """
        value = await self._run(variables or {}, context)
        uri = uri or self.uri
        items = value if isinstance(value, list) and value else [value]
        contents = [_as_contents(item, self.mime_type) for item in items]
        if not all(isinstance(each, ResourceContents) for each in contents):
            return [contents_of(with_result_keys(value, self._signature.result_keys), uri, self.mime_type)]
        placed = [each if each.uri else replace(each, uri=uri) for each in contents]
        if isinstance(value, RelayedContents):
            placed = RelayedContents(placed)
            placed.extra = value.extra
        return placed

    def notify_updated(self, uri: str | None = None) -> None:
        """Tell subscribers that the contents have changed. For a template, give the `uri`. Safe from any thread."""
        self.change_feed.resource_updated(uri or self.uri)

    async def follow(self, uri: str) -> Callable[[], None]:
        """Make updates to `uri` reach its toolset until the returned function is called. Local ones always do."""
        return lambda: None

    def _to_data(self) -> Json:
        return {
            **super()._to_data(),
            **{key: getattr(self, key) for key in ("uri", "mime_type", "size", "annotations")},
        }


def contents_of(value: Any, uri: str, mime_type: str | None, meta: Json | None = None) -> ResourceContents:
    """Bytes as a blob, a string as text, and anything else as JSON."""
    if isinstance(value, bytes | bytearray):
        blob = b64encode(value).decode()
        return ResourceContents(uri, blob=blob, mime_type=mime_type or "application/octet-stream", meta=meta)
    if isinstance(value, str):
        return ResourceContents(uri, text=value, mime_type=mime_type or "text/plain", meta=meta)
    return ResourceContents(uri, text=json_text(value), mime_type=mime_type or "application/json", meta=meta)


def _as_contents(item: Any, mime_type: str | None) -> Any:
    """`item` as ResourceContents if it is another library's, or a block that holds any. A URI may be left empty."""
    if not is_block(type(item)):
        return as_ours(item)
    match as_block(item):
        case EmbeddedResource(resource=contents):
            return replace(contents, uri="")
        case ImageContent() | AudioContent() as media:
            return ResourceContents("", blob=media.data, mime_type=media.mime_type, meta=media.meta)
        case TextContent(text=text, meta=meta):
            return contents_of(text, "", mime_type, meta)
    return item


class DecoratedResource(Resource, Generic[P, R]):
    """How a type checker sees what `@resource` returns: a Resource that is called like its function."""

    if TYPE_CHECKING:

        def __call__(self, /, *arguments: P.args, **named: P.kwargs) -> R: ...


class ResourceDecorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> DecoratedResource[P, R]: ...


@overload
def resource(uri: str, *, function: Callable[P, R], **options: Unpack[ResourceOptions]) -> DecoratedResource[P, R]: ...
@overload
def resource(uri: str, **options: Unpack[ResourceOptions]) -> ResourceDecorator: ...
def resource(uri: str, *, function: Callable[..., Any] | None = None, **options: Unpack[ResourceOptions]) -> Any:
    """`Resource` as a decorator: `@resource("notes://{name}")`. The resource can still be called.

    Args:
        uri: The URI or template.
        function: The function, where this is not used as a decorator.
        options: As for `Resource`.

    Raises:
        ValueError: The template's variables and the function's parameters differ.
    """
    if not isinstance(uri, str):
        raise TypeError('A resource needs a URI: write @resource("scheme://path").')
    return partial(Resource, uri, **options) if function is None else Resource(uri, function, **options)
