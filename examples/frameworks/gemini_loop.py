"""An agent's loop on Gemini's own API and an MCP server. Set GEMINI_API_KEY."""

import sys
from pathlib import Path

from google import genai

from mcpbridge import MCPToolset, StdioServerInfo, ToolInvoker
from mcpbridge.integrations.gemini import GeminiTools

DOCS = StdioServerInfo(sys.executable, ["-m", "mcpbridge", "serve", str(Path(__file__).parents[2] / "servers/docs.py")])

contents = ["What is the lock file for?"]
with genai.Client() as client, ToolInvoker(MCPToolset(DOCS)) as invoker:
    api = GeminiTools(invoker)
    while True:
        config = {"tools": api.definitions()}
        reply = client.models.generate_content(model="gemini-flash-latest", contents=contents, config=config)
        calls = api.calls(reply)
        if not calls:
            break
        contents += [reply.candidates[0].content, *api.messages(invoker.invoke(calls))]
print(reply.text)
