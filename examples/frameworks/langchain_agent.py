"""A LangChain agent on an MCP server. The model is scripted: put a name such as "openai:gpt-5" in its place."""

import sys
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from mcpbridge import MCPToolset, StdioServerInfo
from mcpbridge.integrations.langchain import to_langchain

DOCS = StdioServerInfo(sys.executable, ["-m", "mcpbridge", "serve", str(Path(__file__).parents[2] / "servers/docs.py")])


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


call = {"id": "1", "name": "quote", "args": {"query": "lock file", "limit": 1}}
model = Scripted(messages=iter([AIMessage("", tool_calls=[call]), "I have looked it up."]))

with MCPToolset(DOCS) as tools:
    agent = create_agent(model, to_langchain(tools))
    for message in agent.invoke({"messages": ["What is the lock file for?"]})["messages"]:
        print(message.text)
