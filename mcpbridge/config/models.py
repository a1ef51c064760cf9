"""What a config file may say, in our own spelling. The JSON Schema for editors is generated from this."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, PlainValidator, TypeAdapter
from pydantic.json_schema import SkipJsonSchema

from mcpbridge.chains.models import PipelineSpec
from mcpbridge.config.auth import ClientAuthSpec, ServingAuthSpec
from mcpbridge.config.middleware import MiddlewareItem, describe_options
from mcpbridge.core.schema.sections import Name, Names, Section, Text, Value, as_json, not_a_flag
from mcpbridge.core.secrets import personal
from mcpbridge.core.secrets.settings import taken_from_callers
from mcpbridge.tasks.options import TaskOptions


def _described_by(shape: Any) -> PlainValidator:
    """For a section that stays plain data, and is checked against `shape` when something is built from it."""
    return PlainValidator(as_json, json_schema_input_type=shape)


Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(not_a_flag)]


def _without_default(schema: dict[str, Any]) -> None:
    del schema["default"]


class SourceEntry(Section):
    # What an MCP server's entry and an API's have in common.
    null_has_a_meaning = ("invocation_timeout",)

    env_file: Name | None = Field(default=None, alias="envFile")
    """A file of NAME=value lines, for the server's environment and for ${NAME} in this entry."""
    not_secret: Names = []
    """Names of this entry's variables, headers, flags and fixed arguments that look like credentials and are none."""
    headers: dict[str, Text] = Field(default={}, repr=False)
    """Headers to send with every request."""
    token: Text | None = Field(default=None, repr=False)
    """Sent as a bearer token, or as an API's security schemes ask."""
    auth: ClientAuthSpec | None = Field(default=None, repr=False)
    """How to sign in with OAuth. The word `oauth` alone signs in as a user, which is enough for most servers."""
    disabled: bool = False
    """Keep the entry in the file, and do not serve it."""
    include: Names | None = None
    """Globs of the tools to offer, by their own names. By default, all. A tool that is left out cannot be called."""
    exclude: Names = []
    """Globs of the tools to leave out, by their own names."""
    read_only: bool = False
    """Offer only the tools that are marked as read-only. A server marks its own, and nothing checks its word."""
    prefix: str | None = None
    """What goes before each tool's name, joined with `__`. By default, the entry's name. Write "" for nothing."""
    rename: dict[str, Name] = {}
    """New names for tools, as `{old: new}`. The prefix still goes before them."""
    descriptions: dict[str, str] = {}
    """What a model is told in place of a tool's own description, as `{tool: text}`."""
    fixed_arguments: dict[str, dict[str, Value]] = Field(default={}, repr=False)
    """Arguments that a model neither sees nor overrides, as `{tool: {parameter: value}}`."""
    retry: Names = []
    """Globs of the tools that are safe to send again when the connection is lost in mid-call."""
    connection_timeout: Seconds = 30
    """The seconds that it has to start, connect and list its tools. Without this key, `--timeout` applies if given."""
    # The schema names no default, since no value of this key does what leaving it out does.
    invocation_timeout: Seconds | None = Field(default=600, json_schema_extra=_without_default)
    """A hard limit for a call, in seconds. `null` is no limit. Without this key or `--timeout`, a call ends only when
    its caller cancels it, or after ten minutes with no result and no progress.
    """
    on_demand: bool = False
    """List its tools from the lock file, and start it only for a call. The config must have a lock file."""
    idle_timeout: Seconds | None = None
    """The seconds without a call after which it is stopped. The next call starts it again. By default a shared server
    keeps running, and a caller's own is stopped after 300 seconds.
    """
    per_caller: bool = False
    """Give each caller a connection or process of their own. ${caller:NAME} and ${caller.name} do so too."""
    max_connections: Annotated[int, Field(gt=0), BeforeValidator(not_a_flag)] = 100
    """How many callers may have a connection of their own at once. The one idle longest makes room for the next."""

    @property
    def taken_from_callers(self) -> list[str]:
        """The names of the variables that each caller has to have, and "caller.name" if their name is used."""
        return taken_from_callers([getattr(self, key, None) for key in personal.SETTINGS])


class _ServerAddress(Section):
    # A base of its own, so that these keys come first in an entry that we write.
    type: Literal["stdio", "http", "sse"] | None = None
    """The transport. Without it, a command is run over stdio, and a URL is tried as Streamable HTTP and then as SSE."""
    command: Name | None = Field(default=None, repr=False)
    """The program to start. An entry has either this or `url`."""
    args: list[Text] = Field(default=[], repr=False)
    """The program's arguments. No shell reads them, so `~` and `*` stay as they are."""
    env: dict[str, Text] = Field(default={}, repr=False)
    """The program's variables, besides a few basics such as PATH and HOME. Numbers and booleans arrive as spelled."""
    env_vars: Names = []
    """Names of variables to pass on to the program if they are set."""
    cwd: Name | None = None
    """The folder in which the program runs. By default, the config file's."""
    url: Name | None = Field(default=None, repr=False)
    """The address of a remote server."""
    env_http_headers: dict[str, Text] = {}
    """Headers whose values are in variables, as `{header: VARIABLE}`. One whose variable is not set is left out."""


class ServerEntry(SourceEntry, _ServerAddress):
    """One MCP server: a command to start, or a URL."""

    model_config = ConfigDict(extra="ignore")

    progress_extends_timeout: bool = False
    """Count `invocation_timeout` from the call's last progress notification, and not from its start."""
    relay_roots: bool = True
    """Pass callers' roots on. Set it to false for a server that would take them in place of the folders in `args`."""
    protocol: Literal["auto", "legacy"] = "auto"
    """With `auto`, the server is first asked whether it speaks 2026-07-28. `legacy` skips that, for an old server that
    ignores the question or exits at it.
    """
    max_message_bytes: Annotated[int, Field(gt=0)] | None = None
    """The largest message to take from the server, by default 32 MiB. A larger answer fails only its own call."""


class ApiEntry(SourceEntry):
    """One REST API, whose operations are tools."""

    spec: Name = Field(repr=False)
    """The path or URL of its OpenAPI description."""
    base_url: Name | None = Field(default=None, repr=False)
    """What its paths are added to, base path included. By default, the description's first server."""
    credentials: dict[str, Text] = Field(default={}, repr=False)
    """Values by the name of a security scheme, where one token is not enough."""
    server_variables: dict[str, Text] = Field(default={}, repr=False)
    """Values for the variables in the description's server URLs."""
    tags: Names | None = None
    """Globs of the tags whose operations are offered. By default, all."""
    exclude_tags: Names = []
    """Globs of the tags whose operations are hidden."""
    methods: Names | None = None
    """The HTTP methods whose operations are offered. By default, all."""
    output_schemas: bool = False
    """Tell a model what each operation answers. This makes a listing several times longer."""
    max_answer_bytes: Annotated[int, Field(gt=0)] | None = None
    """The largest answer to take, after decompression. By default, 4 MiB."""


class SearchSpec(Section):
    """Serve two tools, one to search and one to call, in place of all."""

    pin: Names = []
    """Globs of the tools that stay listed beside the two, by their served names."""
    embeddings: bool | Name = False
    """Rank by meaning too, which needs the extra `embeddings`. `true` uses a small local model, and a folder or a
    Hugging Face name chooses another.
    """


def _switched(value: Any) -> Any:
    if isinstance(value, bool):
        return {} if value else None
    return value


class Config(Section):
    """An mcpbridge config file. The keys of desktop clients' own files are read too."""

    model_config = ConfigDict(extra="ignore")

    local: Names = []
    """Python files or modules to serve. Write `tools.py` or `package.module`, with `:name` for one object in it."""
    servers: dict[str, ServerEntry] = Field(default={}, alias="mcpServers")
    """The MCP servers to serve, by name."""
    apis: dict[str, ApiEntry] = Field(default={}, alias="openapi")
    """The REST APIs to serve, by name."""
    pipelines: dict[str, Annotated[Any, _described_by(PipelineSpec)]] = Field(default={}, repr=False)
    """Chains of calls, by name. Each is served as one tool."""
    middleware: list[MiddlewareItem] = []
    """What every call passes through. The first item is outermost. An item is a built-in middleware's name with its
    options under it, that name alone if it needs none, or `use` with your own.
    """
    auth: Annotated[Any, _described_by(ServingAuthSpec)] = Field(default=None, repr=False)
    """Who may call the gateway over HTTP, and what each caller may use. Without it, everyone is admitted."""
    search: Annotated[SearchSpec | None, BeforeValidator(_switched, json_schema_input_type=SearchSpec | bool)] = None
    """Serves two tools in place of all: one to search the others, and one to call them. Write `true`, or a mapping."""
    tasks: Annotated[Any, _described_by(dict[str, Any])] = Field(default=None, repr=False)

    # What the reader adds.
    path: SkipJsonSchema[Path] = Path()
    base: SkipJsonSchema[Path] = Path()
    """Where relative paths start: the file's folder, or the workspace of a client's project file."""
    is_clients_file: SkipJsonSchema[bool] = False
    """Whether it is a desktop client's own file, in which a wrong entry costs only itself."""
    warnings: SkipJsonSchema[list[str]] = []
    refused: SkipJsonSchema[dict[str, str]] = {}
    """Why each entry that is not in `servers` cannot be served."""
    broken: SkipJsonSchema[list[str]] = []
    """Those of `refused` that are switched on and have a mistake. The others need their own client."""
    other_sections: SkipJsonSchema[dict[str, Any]] = Field(default={}, repr=False)
    """The top-level keys that this model lacks, as written. A new kind of source reads its own from here."""

    @property
    def enabled(self) -> dict[str, ServerEntry | ApiEntry]:
        """The servers and APIs that are served."""
        entries: dict[str, ServerEntry | ApiEntry] = {**self.servers, **self.apis}
        return {name: entry for name, entry in entries.items() if not entry.disabled}

    @property
    def lock_path(self) -> Path:
        """Where its lock file is, if it has one."""
        return self.path.with_name(f"{self.path.name}.lock")


def _tasks_schema() -> dict[str, Any]:
    """TaskOptions checks itself, for a ToolServer too, so it is no Section."""
    config = ConfigDict(extra="forbid", use_attribute_docstrings=True, arbitrary_types_allowed=True)
    schema: dict[str, Any] = TypeAdapter(list[TaskOptions], config=config).json_schema()["$defs"]["TaskOptions"]
    schema["properties"]["redis"]["anyOf"] = [{"type": "string"}, {"type": "null"}]  # a file holds no Secret
    return {**schema, "description": TaskOptions.__doc__}


def json_schema() -> dict[str, Any]:
    """The JSON Schema of a config file, for editors."""
    schema = Config.model_json_schema()
    schema["properties"]["tasks"] = _tasks_schema()
    describe_options(schema["$defs"])
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "mcpbridge config"}


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=2))
