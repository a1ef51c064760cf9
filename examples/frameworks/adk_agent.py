"""An agent of Google's ADK on an MCP server. It asks Gemini, so set GEMINI_API_KEY."""

import asyncio
import sys
from pathlib import Path

from google.adk.agents import LlmAgent
from google.adk.runners import InMemoryRunner

from mcpbridge import MCPToolset, StdioServerInfo
from mcpbridge.integrations.adk import to_adk

DOCS = StdioServerInfo(sys.executable, ["-m", "mcpbridge", "serve", str(Path(__file__).parents[2] / "servers/docs.py")])


async def main():
    agent = LlmAgent(name="librarian", model="gemini-flash-latest", tools=[to_adk(MCPToolset(DOCS))])
    async with InMemoryRunner(agent) as runner:
        await runner.run_debug("What is the lock file for?")


asyncio.run(main())
