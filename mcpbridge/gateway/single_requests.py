"""One resource or one prompt of any toolset, for a caller that is no MCP client."""

import json
from collections.abc import Mapping
from typing import Any

from mcpbridge.core.content import ResourceContents
from mcpbridge.core.errors import MCPToolNotFoundError, ToolArgumentError
from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.core.text import shorten, suggest
from mcpbridge.protocol.uris import find_resource
from mcpbridge.tools.prompt import PromptResult
from mcpbridge.tools.toolset import Toolset


def read_resource(toolset: Toolset, uri: str) -> list[ResourceContents]:
    """The contents at `uri`.

    Raises:
        ResourceNotFoundError: Nothing in `toolset` has that URI.
    """

    async def read() -> list[ResourceContents]:
        resource, variables = await find_resource(toolset, uri)
        return await resource.read_async(uri, variables)

    return run_blocking(read())


def get_prompt(toolset: Toolset, name: str, arguments: Mapping[str, Any]) -> PromptResult:
    """The prompt of that name, filled in. Arguments that are not text are sent as JSON.

    Raises:
        MCPToolNotFoundError: There is none.
        ToolArgumentError: An argument that it requires is missing.
    """
    prompts = {each.name: each for each in toolset.prompts}
    if name not in prompts:
        raise MCPToolNotFoundError(f"There is no prompt named {shorten(name)!r}.{suggest(name, prompts)}")
    for declared in prompts[name].arguments:
        if declared.get("required") and declared["name"] not in arguments:
            raise ToolArgumentError(f"The prompt {name!r} needs {declared['name']}=VALUE.")
    as_text = {key: value if isinstance(value, str) else json.dumps(value) for key, value in arguments.items()}
    return prompts[name].get(as_text)
