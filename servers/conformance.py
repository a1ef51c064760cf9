"""The fixtures that the official MCP conformance suite expects of a server.

mcpbridge serve servers/conformance.py --transport http
"""

import asyncio
import io
import json
import wave
from itertools import count
from typing import Annotated, Any

from pydantic import Field

from mcpbridge import (
    AudioContent,
    Context,
    EmbeddedResource,
    ImageContent,
    Prompt,
    Question,
    ResourceContents,
    TextContent,
    Tool,
    ToolResult,
    Toolset,
    create_tool_from_function,
    prompt,
    resource,
    tool,
)

_RED_PIXEL = bytes.fromhex(
    "89504e470d0a1a0a0000000d4948445200000001000000010802000000907753de0000"
    "000c49444154789c63f8cfc0000003010100c9fe92ef0000000049454e44ae426082"
)
_IMAGE = ImageContent(_RED_PIXEL, "image/png")
_PAUSE = 0.05


def _form(**types: str) -> dict[str, Any]:
    return {"type": "object", "properties": {name: {"type": types[name]} for name in types}, "required": list(types)}


def _embedded(uri: str, text: str, mime_type: str = "text/plain") -> EmbeddedResource:
    return EmbeddedResource(ResourceContents(uri, text=text, mime_type=mime_type))


_ASK_NAME = Question.form("What is your name?", _form(name="string"))


# Content


@tool
def test_simple_text() -> str:
    """Return text."""
    return "This is a simple text response for testing."


@tool
def test_image_content() -> ImageContent:
    """Return an image."""
    return _IMAGE


@tool
def test_audio_content() -> AudioContent:
    """Return a moment of silence."""
    with wave.open(recording := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16))
    return AudioContent(recording.getvalue(), "audio/wav")


@tool
def test_embedded_resource() -> EmbeddedResource:
    """Return a resource."""
    return _embedded("test://embedded-resource", "This is an embedded resource content.")


@tool
def test_multiple_content_types() -> ToolResult:
    """Return text, an image and a resource."""
    data = _embedded("test://mixed-content-resource", json.dumps({"test": "data", "value": 123}), "application/json")
    return ToolResult([TextContent("Multiple content types test:"), _IMAGE, data])


@tool
def test_error_handling() -> str:
    """Fail."""
    raise RuntimeError("This tool intentionally returns an error for testing")


@tool
def test_header_argument(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
    """Echo an argument that also travels as an HTTP header."""
    return region


json_schema_2020_12_tool = Tool(
    "json_schema_2020_12_tool",
    "Tool with JSON Schema 2020-12 features",
    {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {"address": {"$anchor": "addressDef", **_form(street="string", city="string")}},
        "properties": {
            "name": {"type": "string"},
            "address": {"$ref": "#/$defs/address"},
            "contactMethod": {"type": "string", "enum": ["phone", "email"]},
            "phone": {"type": "string"},
            "email": {"type": "string"},
        },
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    },
    lambda **contact: json.dumps(contact),
)


# Progress and logs


@tool
async def test_tool_with_logging(context: Context) -> str:
    """Log three messages."""
    for message in ("Tool execution started", "Tool processing data", "Tool execution completed"):
        context.log(message)
        await asyncio.sleep(_PAUSE)
    return "Logged three messages."


@tool
def test_logging_tool(context: Context) -> str:
    """Log a message, which only a caller who asked for logs receives."""
    context.log("The tool ran.")
    return "Logged one message."


@tool
async def test_tool_with_progress(context: Context) -> str:
    """Report progress three times."""
    for done in (0, 50, 100):
        context.progress(done, 100)
        await asyncio.sleep(_PAUSE)
    return "Reported progress."


# Questions for the caller


@tool
def test_sampling(prompt: str, context: Context) -> str:
    """Ask the caller's model."""
    reply = context.ask({"reply": Question.sample(prompt, 100)})["reply"]
    return f"LLM response: {reply['content']['text']}"


@tool
def test_missing_capability(context: Context) -> str:
    """Need sampling, which the suite does not declare."""
    return json.dumps(context.ask({"reply": Question.sample("Say hello", 10)}))


@tool
def test_elicitation(message: str, context: Context) -> str:
    """Ask for a name and an address."""
    answer = context.elicit(message, _form(username="string", email="string"))
    return f"User response: action={answer.action}, content={json.dumps(answer.data)}"


def _report(context: Context, fields: dict[str, Any]) -> str:
    answer = context.elicit("Please fill in the form.", {"type": "object", "properties": fields})
    return f"Elicitation completed: action={answer.action}, content={json.dumps(answer.data)}"


@tool
def test_elicitation_sep1034_defaults(context: Context) -> str:
    """Ask with a default for each primitive type."""
    fields = {
        "name": {"type": "string", "default": "John Doe"},
        "age": {"type": "integer", "default": 30},
        "score": {"type": "number", "default": 95.5},
        "status": {"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        "verified": {"type": "boolean", "default": True},
    }
    return _report(context, fields)


@tool
def test_elicitation_sep1330_enums(context: Context) -> str:
    """Ask with each kind of choice."""
    plain = {"type": "string", "enum": ["option1", "option2", "option3"]}
    titled = [{"const": f"value{number}", "title": f"Choice {number}"} for number in (1, 2, 3)]
    fields = {
        "untitledSingle": plain,
        "titledSingle": {"type": "string", "oneOf": titled},
        "legacyEnum": {"type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
        "untitledMulti": {"type": "array", "items": plain},
        "titledMulti": {"type": "array", "items": {"anyOf": titled}},
    }
    return _report(context, fields)


@tool
def test_streaming_elicitation(context: Context) -> str:
    """Report progress, then ask."""
    context.progress(1, 2)
    return context.elicit("Go on?").action


@tool
def test_input_required_result_elicitation(context: Context) -> str:
    """Greet the user by name."""
    answer = context.elicit("What is your name?", _form(name="string"), key="user_name")
    return f"Hello, {answer.data['name']}!" if answer else "Hello!"


@tool
def test_input_required_result_sampling(context: Context) -> str:
    """Ask the caller's model for a capital."""
    replies = context.ask({"capital_question": Question.sample("What is the capital of France?", 100)})
    return str(replies["capital_question"]["content"]["text"])


@tool
def test_input_required_result_list_roots(context: Context) -> str:
    """Name the caller's folders."""
    roots = context.ask({"client_roots": Question.roots()})["client_roots"]["roots"]
    return f"Roots: {', '.join(root['uri'] for root in roots)}"


@tool
def test_input_required_result_request_state(context: Context) -> str:
    """Ask for confirmation. The server opens the sealed state before this goes on."""
    return f"state-ok: {context.elicit('Please confirm', _form(ok='boolean'), key='confirm').action}"


@tool
def test_input_required_result_tampered_state(context: Context) -> str:
    """Ask for confirmation, so that the suite has state to alter."""
    return context.elicit("Please confirm", _form(ok="boolean"), key="confirm").action


@tool
def test_input_required_result_multiple_inputs(context: Context) -> str:
    """Ask three things in one round."""
    greeting = Question.sample("Generate a greeting", 50)
    return json.dumps(context.ask({"user_name": _ASK_NAME, "greeting": greeting, "client_roots": Question.roots()}))


@tool
def test_input_required_result_multi_round(context: Context) -> str:
    """Ask two things, one after the other."""
    name = context.elicit("Step 1: What is your name?", _form(name="string"), key="step1")
    color = context.elicit("Step 2: What is your favorite color?", _form(color="string"), key="step2")
    return f"{name.data['name']} likes {color.data['color']}."


@tool
def test_input_required_result_capabilities(context: Context) -> str:
    """Ask only what the caller can answer."""
    questions = {"user_name": _ASK_NAME, "greeting": Question.sample("Generate a greeting", 50)}
    return json.dumps(context.ask({key: each for key, each in questions.items() if context.can_ask(each)}))


# Tasks


@tool
def greet(name: str) -> str:
    """Answer at once, and never as a task."""
    return f"Hello, {name}!"


@tool(task=True)
async def slow_compute(seconds: float, label: str = "The work") -> str:
    """Take that long."""
    await asyncio.sleep(seconds)
    return f"{label} took {seconds:g} s."


@tool(task="required")
async def failing_job() -> str:
    """Fail after a second."""
    await asyncio.sleep(1)
    raise RuntimeError("This job always fails.")


@tool(task=True)
def protocol_error_job() -> ToolResult:
    """Return what the protocol does not allow, which is the server's failure and not the tool's."""
    return ToolResult([TextContent("Done.", annotations={"priority": "high"})])


@tool(task=True)
def confirm_delete(filename: str, context: Context) -> str:
    """Ask from within a task. Nothing is deleted."""
    answer = context.elicit(f"Delete {filename}?", _form(confirm="boolean"))
    return f"Deleted {filename}." if answer and answer.data["confirm"] else f"Kept {filename}."


@tool(task=True)
def multi_input(context: Context) -> str:
    """Ask two things at once from within a task."""
    return json.dumps(context.ask({"name": _ASK_NAME, "confirm": Question.form("Go on?", _form(confirm="boolean"))}))


@tool
async def test_tool_with_task(context: Context) -> ToolResult:
    """Ask first. The call becomes a task only when it reaches a tool that runs as one."""
    answer = await context.elicit_async("What is your name?", _form(name="string"), key="user_name")
    label = f"Greeting {answer.data['name'] if answer else 'nobody'}"
    return await slow_compute.call_async({"seconds": _PAUSE, "label": label}, context)


# Lists that change while they are served

changing = Toolset()
_serial = count(1)


def _placeholder() -> str:
    """Added while the server was running."""
    return "Here."


@tool
def test_trigger_tool_change() -> str:
    """Add a tool."""
    changing.add(create_tool_from_function(_placeholder, f"added_tool_{next(_serial)}"))
    return "Added a tool."


@tool
def test_trigger_prompt_change() -> str:
    """Add a prompt."""
    changing.add(Prompt(_placeholder, name=f"added_prompt_{next(_serial)}"))
    return "Added a prompt."


# Resources


@resource("test://static-text")
def static_text() -> str:
    """Fixed text."""
    return "This is the content of the static text resource."


@resource("test://static-binary", mime_type="image/png")
def static_binary() -> bytes:
    """A fixed image."""
    return _RED_PIXEL


@resource("test://template/{id}/data")
def data_by_id(id: str) -> dict[str, Any]:
    """Data for any ID."""
    return {"id": id, "templateTest": True, "data": f"Data for ID: {id}"}


@resource("test://watched-resource")
def watched() -> str:
    """Something to subscribe to."""
    return "This resource can be watched."


# Prompts


@prompt
def test_simple_prompt() -> str:
    """Fixed text."""
    return "This is a simple prompt for testing."


@prompt(completions={"arg1": ["paris", "park", "party"]})
def test_prompt_with_arguments(arg1: str, arg2: str) -> str:
    """Text with both arguments in it."""
    return f"Prompt with arguments: arg1='{arg1}', arg2='{arg2}'"


@prompt
def test_prompt_with_embedded_resource(resourceUri: str) -> list[EmbeddedResource | str]:
    """A resource, then text."""
    embedded = _embedded(resourceUri, "Embedded resource content for testing.")
    return [embedded, "Please process the embedded resource above."]


@prompt
def test_prompt_with_image() -> list[ImageContent | str]:
    """An image, then text."""
    return [_IMAGE, "Please analyze the image above."]


@prompt
def test_input_required_result_prompt(context: Context) -> str:
    """Text that the user is asked for."""
    answer = context.elicit("What context should the prompt use?", _form(context="string"), key="user_context")
    return f"Use this context: {answer.data['context'] if answer else 'none'}"
