"""A Haystack Agent on two MCP servers, saved as YAML and restored.

One server is a Haystack pipeline and the other searches this project's docs. The model is scripted, so no key is
needed: put `OpenAIResponsesChatGenerator()` in its place for a real one.
"""

import sys
from pathlib import Path

from haystack import Pipeline
from haystack.components.agents import Agent
from haystack.components.generators.chat import MockChatGenerator
from haystack.dataclasses import ChatMessage, ToolCall

from mcpbridge import MCPToolset, StdioServerInfo

ROOT = Path(__file__).resolve().parents[1]


def served(file: str) -> MCPToolset:
    arguments = ["-m", "mcpbridge", "serve", str(ROOT / file)]
    return MCPToolset(StdioServerInfo(sys.executable, arguments, env={"HAYSTACK_TELEMETRY_ENABLED": "False"}))


def main() -> None:
    calls = [
        ToolCall("search_handbook", {"query": "days of holiday"}, id="1"),
        ToolCall("quote", {"query": "Haystack Agent YAML", "limit": 1}, id="2"),
    ]
    model = MockChatGenerator([ChatMessage.from_assistant(tool_calls=calls), "I have looked in both places."])
    tools = served("examples/haystack_retrieval.py") + served("servers/docs.py")
    pipeline = Pipeline()
    pipeline.add_component("agent", Agent(chat_generator=model, tools=tools.to_haystack()))

    saved = pipeline.dumps()
    print(f"Saved {len(saved.splitlines())} lines of YAML with {saved.count('mcpbridge.MCPToolset')} endpoints.")

    restored = Pipeline.loads(saved, allowed_modules=["mcpbridge"])
    try:
        question = ChatMessage.from_user("How much holiday do I get, and can an Agent be saved?")
        for message in restored.run({"agent": {"messages": [question]}})["agent"]["messages"]:
            if result := message.tool_call_result:
                print(f"{result.origin.tool_name}: {result.result}")
            elif message.text:
                print(f"{message.role.value}: {message.text}")
    finally:
        restored.close()


if __name__ == "__main__":
    main()
