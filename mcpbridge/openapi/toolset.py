"""A REST API as a Toolset."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any, Self, Unpack

from mcpbridge.client.credentials import Credential
from mcpbridge.client.endpoints import Authorization
from mcpbridge.client.options import ToolsetOptions
from mcpbridge.client.selection import BY_TOOL, LISTS
from mcpbridge.client.toolset import MCPToolset
from mcpbridge.core.content import Json
from mcpbridge.core.secrets.settings import Setting
from mcpbridge.core.text import suggest
from mcpbridge.openapi.apps import InMemoryApp
from mcpbridge.openapi.description.names import respelled, respelled_glob
from mcpbridge.openapi.endpoint import MAX_ANSWER_BYTES, OpenAPIServerInfo

if TYPE_CHECKING:
    import httpx2


class OpenAPIToolset(MCPToolset):
    """A REST API's operations as tools. The description is read when they are warmed up, read or called.

    Args:
        spec: The description, from Swagger 2.0 to OpenAPI 3.2: a path or URL of JSON or YAML, or a mapping. A mapping
            is saved whole.
        base_url: What the paths are added to, base path included. By default, the description's first server.
        token: Sent as each operation's security schemes ask: as a bearer token, or else as an API key in a header, a
            cookie or the query. `user:password` goes to a basic scheme. With no scheme it is a bearer token. It may be
            a function of the `Caller`, as a header's value may.
        headers: Sent with every request. A model cannot replace them.
        auth: A `BrowserOAuth`, a `ClientCredentials` or an `httpx2.Auth`.
        credentials: Values by the name of a security scheme, for an API that wants several or a particular one.
        server_variables: Values for the variables in the description's server URLs, in place of their defaults.
        tags: Offer only the operations with one of these tags, which may be globs.
        exclude_tags: Hide the operations with one of these tags.
        methods: Offer only the operations with one of these HTTP methods.
        output_schemas: Tell a model what each operation answers. This makes a listing several times longer. An answer
            that differs from its schema is no failure.
        max_answer_bytes: The largest answer to take, after decompression. By default, 4 MiB.
        env_file: A file of `NAME=value` lines, for `${NAME}` in these settings.
        read_only: Offer only the operations whose method is GET, HEAD, OPTIONS, TRACE or QUERY.
        options: As for `MCPToolset`. In `tool_names`, `include` and `exclude`, an `operationId` works as a name too.

    Raises:
        TypeError: An option does not exist, or has a type that cannot work.
        ValueError: An option is out of range or malformed.
    """

    server_info: OpenAPIServerInfo

    def __init__(
        self,
        spec: str | os.PathLike[str] | Mapping[str, Any],
        *,
        base_url: Setting | None = None,
        token: Credential | None = None,
        headers: Mapping[str, Credential] | None = None,
        auth: "Authorization | httpx2.Auth | None" = None,
        credentials: Mapping[str, Setting] | None = None,
        server_variables: Mapping[str, Setting] | None = None,
        tags: Sequence[str] | None = None,
        exclude_tags: Sequence[str] | None = None,
        methods: Sequence[str] | None = None,
        output_schemas: bool = False,
        max_answer_bytes: int = MAX_ANSWER_BYTES,
        env_file: str | None = None,
        **options: Unpack[ToolsetOptions],
    ) -> None:
        known = [*ToolsetOptions.__annotations__, "base_url", *(each.name for each in fields(OpenAPIServerInfo))]
        for unknown in options.keys() - ToolsetOptions.__annotations__.keys():
            raise TypeError(f"OpenAPIToolset has no option {unknown!r}.{suggest(unknown, set(known) - {'url'})}")
        endpoint = OpenAPIServerInfo(
            spec,
            url=base_url,
            token=token,
            headers=headers or {},
            auth=auth,
            credentials=credentials or {},
            server_variables=server_variables or {},
            tags=tags,
            exclude_tags=exclude_tags or (),
            methods=methods,
            output_schemas=output_schemas,
            max_answer_bytes=max_answer_bytes,
            env_file=env_file,
        )
        super().__init__(endpoint, **_by_tool_names(options))

    @classmethod
    def from_app(cls, app: Any, *, lifespan: bool = True, **options: Any) -> Self:
        """A FastAPI app's routes, called in memory through its middleware and dependencies.

        Args:
            app: The app. Its routes are read at warm-up.
            lifespan: Whether to run its lifespan from warm-up to close. Pass False inside an app that is running,
                and its routes run on the loop that makes this call.
            options: As for the constructor. `base_url` is only what the app sees as its address.

        Raises:
            TypeError: `app` is no FastAPI app.
        """
        spec: Any = InMemoryApp(app, lifespan=lifespan)
        return cls(spec, **{**options, "base_url": options.get("base_url") or "http://localhost"})

    def __repr__(self) -> str:
        return f"OpenAPIToolset({self.server_info.label!r})"

    @staticmethod
    def load_arguments(data: Mapping[str, Any]) -> Json:
        arguments = MCPToolset.load_arguments(data)
        endpoint = arguments.pop("server_info")
        own = {each.name: getattr(endpoint, each.name) for each in fields(endpoint)}
        return {"base_url": own.pop("url"), **own, **arguments}


def _by_tool_names(options: Mapping[str, Any]) -> Json:
    """A user may write an operation's id as the description does, as in `repos/delete`."""
    named = dict(options)
    for option, value in options.items():
        if option in LISTS and isinstance(value, list | tuple | set | frozenset):
            named[option] = [respelled_glob(each) for each in value]
        elif option in BY_TOOL and isinstance(value, Mapping):
            new_names = (options.get("rename") or {}).values()
            named[option] = {key if key in new_names else respelled(key): each for key, each in value.items()}
    return named
