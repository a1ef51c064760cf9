"""Each framework's agent on its own scripted model, behind one function: `drive(tools, steps, is_async, **options)`.

A step is the calls of one model reply, each a name and arguments. What a driver reports is what its model was sent.
"""

import asyncio
import json
from base64 import b64decode
from contextlib import contextmanager
from dataclasses import dataclass, field

import agents
import pydantic_ai
from agents.testing import ScriptedModel, assistant_message, function_call
from google import genai
from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.genai import types
from haystack.components.agents import Agent as HaystackAgent
from haystack.components.generators.chat import MockChatGenerator
from haystack.dataclasses import ChatMessage, TextContent, ToolCall
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.utils.function_calling import convert_to_openai_function
from pydantic_ai.models.function import FunctionModel

from mcpbridge import ToolInvoker
from mcpbridge.integrations.adk import to_adk
from mcpbridge.integrations.gemini import GeminiTools
from mcpbridge.integrations.haystack import to_haystack
from mcpbridge.integrations.langchain import to_langchain, to_langchain_middleware
from mcpbridge.integrations.openai_agents import to_openai_agents
from mcpbridge.integrations.pydantic_ai import to_pydantic_ai
from tests.support.loopback import LoopbackServer, QuietHandler


@dataclass
class Seen:
    """One result."""

    text: str
    is_error: bool = False
    images: list = field(default_factory=list)
    """Each a type and bytes."""
    data: object = None
    """Structured content, where the framework has a place for it."""


@dataclass
class Run:
    offered: list = field(default_factory=list)
    """For each request to the model, the schemas by tool name."""
    results: list = field(default_factory=list)


def numbered(steps):
    return [[(f"call-{n}-{m}", *call) for m, call in enumerate(step)] for n, step in enumerate(steps)]


def seen(parts, is_error=False, data=None):
    texts = [part for part in parts if isinstance(part, str)]
    return Seen("\n".join(texts), is_error, [part for part in parts if not isinstance(part, str)], data)


# LangChain


def langchain_model(steps, run=None):
    class Model(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            if run is not None:
                run.offered.append(
                    {each["name"]: each["parameters"] for each in map(convert_to_openai_function, tools)}
                )
            return self

    replies = [
        AIMessage("", tool_calls=[{"id": id, "name": name, "args": args} for id, name, args in step])
        for step in numbered(steps)
    ]
    return Model(messages=iter([*replies, AIMessage("Done.")]))


def _run_langchain(steps, is_async, **agent_options):
    run = Run()
    agent = create_agent(langchain_model(steps, run), **agent_options)
    ask = {"messages": ["Go."]}
    for message in (asyncio.run(agent.ainvoke(ask)) if is_async else agent.invoke(ask))["messages"]:
        if message.type == "tool":
            parts = [
                each.get("text") or (each["mime_type"], b64decode(each["base64"])) for each in message.content_blocks
            ]
            data = (message.artifact or {}).get("structured_content")
            run.results.append(seen(parts, message.status == "error", data))
    return run


def langchain(tools, steps, is_async=False, **options):
    return _run_langchain(steps, is_async, tools=to_langchain(tools, **options))


def langchain_middleware(tools, steps, is_async=False, **options):
    return _run_langchain(steps, is_async, middleware=[to_langchain_middleware(tools, **options)])


# Pydantic AI


def pydantic_model(steps, run=None):
    script = iter(numbered(steps))

    async def reply(messages, info):
        if run is not None:
            run.offered.append({each.name: each.parameters_json_schema for each in info.function_tools})
        calls = [pydantic_ai.ToolCallPart(name, args, id) for id, name, args in next(script, ())]
        return pydantic_ai.ModelResponse(calls or [pydantic_ai.TextPart("Done.")])

    return FunctionModel(reply)


def pydantic(tools, steps, is_async=False, **options):
    run = Run()
    agent = pydantic_ai.Agent(pydantic_model(steps, run), toolsets=[to_pydantic_ai(tools, **options)])
    with own_event_loop():
        result = asyncio.run(agent.run("Go.")) if is_async else agent.run_sync("Go.")
    for part in (part for message in result.all_messages() for part in message.parts):
        if part.part_kind == "tool-return":
            images = [(each.media_type, each.data) for each in part.files]
            text = part.content if isinstance(part.content, str) else part.model_response_str()
            data = part.content if isinstance(part.content, dict) else None
            run.results.append(Seen(text, part.outcome != "success", images, data))
    return run


@contextmanager
def own_event_loop():
    """Some frameworks' sync methods use the thread's loop, and would leave the one that they make unclosed."""
    with asyncio.Runner() as runner:
        runner.get_loop()
        yield


# OpenAI Agents SDK


def openai_model(steps):
    replies = [[function_call(name, args, call_id=id) for id, name, args in step] for step in numbered(steps)]
    return ScriptedModel([*replies, [assistant_message("Done.")]])


def openai_agents(tools, steps, is_async=False, **options):
    model = openai_model(steps)
    agent = agents.Agent("it", model=model, tools=to_openai_agents(tools, **options))
    with own_event_loop():
        asyncio.run(agents.Runner.run(agent, "Go.")) if is_async else agents.Runner.run_sync(agent, "Go.")
    run = Run([{each.name: each.params_json_schema for each in call.tools} for call in model.calls])
    for item in model.last_call.input:
        if item.get("type") == "function_call_output":
            output = item["output"]
            parts = [output] if isinstance(output, str) else [each.get("text") or _image_at(each) for each in output]
            run.results.append(seen(parts, str(parts[0]).startswith("Error:")))
    return run


def _image_at(part):
    mime_type, _, data = part["image_url"].removeprefix("data:").partition(";base64,")
    return mime_type, b64decode(data)


# Google


def _gemini_replies(steps):
    for step in numbered(steps):
        calls = [types.FunctionCall(id=id, name=name, args=args) for id, name, args in step]
        yield types.Content(role="model", parts=[types.Part(function_call=each) for each in calls])
    yield types.Content(role="model", parts=[types.Part(text="Done.")])


def _note_request(run, tools, contents):
    declared = [each for tool in tools or () for each in tool.function_declarations]
    run.offered.append({each.name: each.parameters_json_schema for each in declared})
    run.results = []
    for answer in (part.function_response for content in contents for part in content.parts if part.function_response):
        [(key, value)] = answer.response.items()
        images = [(each.inline_data.mime_type, each.inline_data.data) for each in answer.parts or ()]
        text, data = (value, None) if isinstance(value, str) else (json.dumps(value), value)
        run.results.append(Seen(text, key == "error", images, data))


def adk_runner(toolset, steps, run):
    replies = _gemini_replies(steps)

    class Model(BaseLlm):  # ADK ships no scripted model
        async def generate_content_async(self, llm_request, stream=False):
            _note_request(run, llm_request.config.tools, llm_request.contents)
            yield LlmResponse(content=next(replies))

    runner = InMemoryRunner(LlmAgent(name="it", model=Model(model="scripted"), tools=[toolset]))
    runner.auto_create_session = True
    return runner


async def adk_events(runner, part):
    message = types.Content(role="user", parts=[part])
    return [event async for event in runner.run_async(user_id="u", session_id="s", new_message=message)]


def adk(tools, steps, is_async=False, **options):
    run = Run()
    runner = adk_runner(to_adk(tools, **options), steps, run)
    if is_async:
        asyncio.run(adk_events(runner, types.Part(text="Go.")))
    else:
        list(runner.run(user_id="u", session_id="s", new_message=types.UserContent("Go.")))
    return run


@contextmanager
def gemini_server(steps, run):
    """The SDK has no scripted model, so this answers it on loopback. It gives the base URL."""
    replies = _gemini_replies(steps)

    class Handler(QuietHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            tools = [types.Tool.model_validate(each) for each in body.get("tools", ())]
            _note_request(
                run, tools, [types.Content.model_validate_json(json.dumps(each)) for each in body["contents"]]
            )
            content = next(replies).model_dump(mode="json", by_alias=True, exclude_none=True)
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"candidates": [{"content": content}]}).encode())

    with LoopbackServer(Handler) as server:
        yield server.url


def gemini(tools, steps, is_async=False, **options):
    run, contents = Run(), ["Go."]
    invoker = tools if isinstance(tools, ToolInvoker) else ToolInvoker(tools)
    api = GeminiTools(invoker, **options)
    with (
        gemini_server(steps, run) as url,
        genai.Client(vertexai=False, api_key="none", http_options={"base_url": url}) as client,
    ):
        while True:
            reply = client.models.generate_content(model="m", contents=contents, config={"tools": api.definitions()})
            calls = api.calls(reply)
            if not calls:
                return run
            results = asyncio.run(invoker.invoke_async(calls)) if is_async else invoker.invoke(calls)
            contents += [reply.candidates[0].content, *api.messages(results)]


# Haystack


def haystack(tools, steps, is_async=False, **options):
    run = Run()

    class Model(MockChatGenerator):
        def run(self, messages, tools=None, **more):
            run.offered.append({each.name: each.parameters for each in tools or ()})
            return super().run(messages)

        async def run_async(self, messages, tools=None, **more):
            return self.run(messages, tools)

    replies = [
        ChatMessage.from_assistant(tool_calls=[ToolCall(name, args, id) for id, name, args in step])
        for step in numbered(steps)
    ]
    agent = HaystackAgent(chat_generator=Model([*replies, "Done."]), tools=to_haystack(tools, **options))
    ask = [ChatMessage.from_user("Go.")]
    for message in (asyncio.run(agent.run_async(ask)) if is_async else agent.run(ask))["messages"]:
        if result := message.tool_call_result:
            blocks = [TextContent(result.result)] if isinstance(result.result, str) else result.result
            parts = [getattr(each, "text", None) or (each.mime_type, b64decode(each.base64_image)) for each in blocks]
            run.results.append(seen(parts, result.error))
    return run


ALL = [langchain, langchain_middleware, pydantic, openai_agents, adk, gemini, haystack]
