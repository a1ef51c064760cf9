"""An agent of the OpenAI Agents SDK on an MCP server. The model is scripted: leave it out for a real one."""

import sys
from pathlib import Path

from agents import Agent, RunConfig, Runner
from agents.testing import ScriptedModel, assistant_message, function_call

from mcpbridge import MCPToolset, StdioServerInfo
from mcpbridge.integrations.openai_agents import to_openai_agents

DOCS = StdioServerInfo(sys.executable, ["-m", "mcpbridge", "serve", str(Path(__file__).parents[2] / "servers/docs.py")])

call = function_call("quote", {"query": "lock file", "limit": 1}, call_id="1")
model = ScriptedModel([[call], [assistant_message("I have looked it up.")]])

with MCPToolset(DOCS) as tools:
    agent = Agent("librarian", model=model, tools=to_openai_agents(tools))
    result = Runner.run_sync(agent, "What is the lock file for?", run_config=RunConfig(tracing_disabled=True))
    print(result.new_items[1].output, result.final_output, sep="\n")
