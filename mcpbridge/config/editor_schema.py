"""For editors: the shapes of the sections that chains and authorization check for themselves."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field


class _Shape(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, defer_build=True)


class StepSpec(_Shape):
    """One call in a chain."""

    tool: str
    """The tool's name as it is served, prefix included."""
    arguments: dict[str, Any] = Field({}, alias="with")
    """At any depth, {from: EXPRESSION} stands for a JMESPath expression over `input` and the other steps."""
    after: list[str] | str = []
    """Steps to wait for, besides those that it reads."""


class PipelineSpec(_Shape):
    """Several calls, offered as one tool."""

    description: str = ""
    input: dict[str, dict[str, Any]] = {}
    """A JSON Schema by parameter, over what is derived from the tools."""
    steps: dict[str, StepSpec]
    output: Any = None
    """What the tool returns, written like a step's arguments. By default, the last step's value."""


class ClientAuthSpec(_Shape):
    type: Literal["oauth", "client_credentials"] = "oauth"
    client_id: str | None = None
    client_secret: str | None = None
    issuer: str | None = None
    scopes: list[str] = []
    allow_insecure_http: bool = False
    redirect_uri: str | None = None
    client_metadata_url: str | None = None
    private_key: str | None = None
    algorithm: str | None = None


class AllowSpec(_Shape):
    """Globs of what a caller may use. A kind that is left out is not allowed."""

    tools: list[str] | str = []
    resources: list[str] | str = []
    prompts: list[str] | str = []


class TokenSpec(_Shape):
    env: str
    """The variable that holds the token."""
    name: str | None = None
    allow: AllowSpec | None = None


class JWTSpec(_Shape):
    issuer: str
    audience: str
    jwks_url: str | None = None
    resource_url: str | None = None
    required_scopes: list[str] = []
    scopes: dict[str, AllowSpec] | None = None


class ServingAuthSpec(_Shape):
    tokens: list[TokenSpec] = []
    jwt: JWTSpec | None = None
