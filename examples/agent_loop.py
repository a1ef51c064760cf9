"""An agent loop over a local tool and an MCP server's tools.

The model is scripted. With OPENAI_API_KEY set, and `openai` installed, it is the one that OPENAI_MODEL names.
"""

import os
import sys

from mcpbridge import MCPToolset, StdioServerInfo, ToolInvoker, tool
from mcpbridge.integrations.openai import ChatCompletionsTools


@tool
def stock(item: str) -> int:
    """Count an item in the warehouse. This file is the MCP server too, and this is the tool that it serves."""
    return {"bolt": 120, "nut": 80}.get(item, 0)


@tool
def multiply(a: float, b: float) -> float:
    """Multiply two numbers."""
    return a * b


def scripted_model(messages, tools):
    results = [message["content"] for message in messages if message["role"] == "tool"]
    if len(results) == 2:
        return {"role": "assistant", "content": f"The bolts are worth {results[1]}."}
    name, arguments = ("multiply", f'{{"a": {results[0]}, "b": 0.25}}') if results else ("stock", '{"item": "bolt"}')
    call = {"id": f"call_{len(results)}", "type": "function", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "tool_calls": [call]}


def real_model(messages, tools):
    from openai import OpenAI

    with OpenAI() as client:
        model = os.environ.get("OPENAI_MODEL", "gpt-5-mini")
        completion = client.chat.completions.create(model=model, messages=messages, tools=tools)
    return completion.choices[0].message.to_dict()


def main():
    model = real_model if os.environ.get("OPENAI_API_KEY") else scripted_model
    warehouse = MCPToolset(StdioServerInfo(sys.executable, ["-m", "mcpbridge", "serve", f"{__file__}:stock"]))
    messages = [{"role": "user", "content": "A bolt costs 0.25. What are the bolts in stock worth?"}]
    with ToolInvoker([multiply, warehouse]) as invoker:
        api = ChatCompletionsTools(invoker)
        for _ in range(10):
            reply = model(messages, api.definitions())
            if not (calls := api.calls(reply)):
                print(reply["content"])
                return
            results = invoker.invoke(calls)
            for result in results:
                print(f"{result.name} -> {result.text}")
            messages += [reply, *api.messages(results)]
    sys.exit("The model gave no answer in ten turns.")


if __name__ == "__main__":
    main()
