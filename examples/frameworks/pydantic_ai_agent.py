"""A Pydantic AI agent on an MCP server. The model is scripted: put a name such as "openai:gpt-5" in its place."""

import sys
from pathlib import Path

from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from mcpbridge import MCPToolset, StdioServerInfo
from mcpbridge.integrations.pydantic_ai import to_pydantic_ai

DOCS = StdioServerInfo(sys.executable, ["-m", "mcpbridge", "serve", str(Path(__file__).parents[2] / "servers/docs.py")])


def scripted(messages, info):
    if len(messages) == 1:
        return ModelResponse([ToolCallPart("quote", {"query": "lock file", "limit": 1})])
    return ModelResponse([TextPart(f"I found: {messages[-1].parts[0].content}")])


with MCPToolset(DOCS) as tools:
    agent = Agent(FunctionModel(scripted), toolsets=[to_pydantic_ai(tools)])
    print(agent.run_sync("What is the lock file for?").output)
