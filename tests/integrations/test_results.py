"""Every integration shows a model the same view of a result."""

import json

import pytest

from mcpbridge import EmbeddedResource, ImageContent, ResourceContents, SizeCap, TextContent, ToolResult, tool
from mcpbridge.integrations.anthropic import AnthropicTools
from mcpbridge.integrations.gemini import GeminiTools
from mcpbridge.integrations.haystack import to_haystack
from mcpbridge.integrations.openai import ChatCompletionsTools, ResponsesTools
from tests.support.calls import call, returning
from tests.support.images import GIF, JPEG, PNG, PNG_TEXT, WEBP, png


@pytest.mark.parametrize(
    ("texts", "structured", "expected"),
    [
        (["Found one."], {"id": 17}, 'Found one.\n{"id": 17}'),
        (["Found 17."], {"id": 1}, 'Found 17.\n{"id": 1}'),
        (["Oslo: -1.5 degrees."], {"city": "Oslo", "degrees": -1.5}, "Oslo: -1.5 degrees."),
        (["a\nb"], {"content": "a\nb"}, "a\nb"),
        (["[1, 2]"], {"result": [1, 2]}, "[1, 2]"),
        (['{"a": true}', '{"a": 2}'], {"result": [{"a": True}, {"a": 2}]}, '{"a": true}\n{"a": 2}'),
        ([], {"ids": []}, '{"ids": []}'),
        ([""], None, "(no output)"),
    ],
)
def test_structured_content_is_shown_exactly_once(texts, structured, expected):
    made = returning(ToolResult([TextContent(text) for text in texts], structured))
    results = [call(made)]
    assert to_haystack([made])[0].invoke() == expected
    assert ChatCompletionsTools(made).messages(results)[0]["content"] == expected
    assert ResponsesTools(made).messages(results)[0]["output"] == expected
    blocks = AnthropicTools(made).messages(results)[0]["content"][0]["content"]
    assert "\n".join(block["text"] for block in blocks) == expected


def test_a_capped_result_is_not_shown_twice():
    @tool
    def pages() -> list[str]:
        return ["a" * 5000, "b" * 5000]

    message = call(pages, middlewares=[SizeCap(1000)])
    assert message.structured and len(ChatCompletionsTools(pages).messages([message])[0]["content"]) < 1150


def test_an_embedded_image_is_an_image_and_a_broken_one_is_a_note():
    embedded = EmbeddedResource(ResourceContents("file:///a.png", blob=f"{PNG_TEXT}\n", mime_type="image/png"))
    made = returning([embedded, ImageContent("a.png", "image/png")])
    assert ResponsesTools(made).messages([call(made)])[0]["output"] == [
        {"type": "input_image", "image_url": f"data:image/png;base64,{PNG_TEXT}"},
        {"type": "input_text", "text": "[image: image/png] (not shown: damaged)"},
    ]


@pytest.mark.parametrize(
    ("data", "declared", "anthropic", "openai", "gemini"),
    [
        pytest.param(JPEG, "image/png", "image/jpeg", "image/jpeg", "image/jpeg", id="mislabelled"),
        pytest.param(WEBP, "image/WEBP", "image/webp", "image/webp", "image/webp", id="webp"),
        pytest.param(GIF, "image/gif", "image/gif", "image/gif", "not in a format", id="gif"),
        pytest.param(png(8000), "image/png", "image/png", "image/png", "image/png", id="wide"),
        pytest.param(png(1, 8001), "image/png", "over 8000 pixels", "image/png", "image/png", id="too tall"),
        pytest.param(png(padding=4_000_000), "image/png", "too large", "image/png", "image/png", id="heavy"),
        pytest.param(PNG[:12], "image/png", "damaged", "damaged", "damaged", id="cut off"),
        pytest.param(b"<html>404</html>", "image/png", *["not in a format"] * 3, id="no image"),
    ],
)
def test_an_image_goes_only_to_an_api_that_takes_it_and_under_its_real_type(data, declared, anthropic, openai, gemini):
    made = returning(ImageContent(data, declared))
    results = [call(made)]
    for adapter, expected in ((AnthropicTools, anthropic), (ResponsesTools, openai), (GeminiTools, gemini)):
        sent = json.dumps(adapter(made).messages(results))
        is_sent = expected.startswith("image/")
        assert (results[0].content[0].data in sent) == is_sent
        assert (expected if is_sent else f"(not shown: {expected}") in sent
