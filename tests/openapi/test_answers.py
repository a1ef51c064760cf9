"""What comes back, and what a failure of the network leads to."""

import asyncio
import gzip
import time

import jsonschema
import pytest

from mcpbridge import ImageContent, ToolConnectionError, ToolInvocationError, ToolTimeoutError
from tests.support.apis import HANG_UP, INTEGER, STRING, body, described, one, record
from tests.support.processes import free_port


def call(tool, **arguments):
    return asyncio.run(tool.call_async(arguments))


@pytest.mark.parametrize(
    ("value", "structured"),
    [({"a": "é"}, {"a": "é"}), ({"result": 1}, {"result": 1}), ([1], {"result": [1]}), (None, {"result": None})],
)
def test_json_is_structured_content(api, op, value, structured):
    api.answers["/x"] = (200, {}, value)
    tool = op()
    assert (call(tool).structured, tool.invoke()) == (structured, value)


@pytest.mark.parametrize(
    ("answer", "text"),
    [
        ((204, {}, b""), "HTTP 204 No Content"),
        ((200, {"Content-Type": "text/plain; charset=latin-1"}, b"caf\xe9"), "café"),
        ((200, {"Content-Type": "application/json"}, b"{broken"), "{broken"),
        ((200, {"Content-Type": "application/json"}, b"[" * 300 + b"]" * 300), "[" * 300 + "]" * 300),
        ((200, {"Content-Type": "application/vnd.shop.diff; charset=utf-8"}, b"+a"), "+a"),
        ((200, {"Content-Type": "text/csv", "Content-Encoding": "gzip"}, gzip.compress(b"a,b")), "a,b"),
    ],
    ids=range(6),
)
def test_anything_else_that_can_be_read_is_text(api, op, answer, text):
    api.answers["/x"] = answer
    assert op().invoke() == text


def test_an_image_is_an_image_and_other_bytes_are_a_resource(api, op):
    tool = op()
    api.answers["/x"] = (200, {"Content-Type": "image/png"}, b"\x89PNG")
    assert tool.invoke() == [ImageContent(b"\x89PNG", "image/png")]
    api.answers["/x"] = (200, {"Content-Type": "application/pdf"}, b"%PDF")
    resource = tool.invoke()[0].resource
    assert (resource.blob, resource.mime_type) == ("JVBERg==", "application/pdf")


def test_a_failure_has_the_status_the_apis_words_and_when_to_retry(api, op):
    api.answers["/x"] = (429, {"Retry-After": "7"}, {"message": "Slow down"})
    tool = op()
    result = call(tool)
    assert result.is_error
    assert result.text == 'HTTP 429 Too Many Requests: {"message":"Slow down"}\nRetry-After: 7'
    with pytest.raises(ToolInvocationError, match="Slow down"):
        tool.invoke()
    assert len(api.requests) == 2


def test_a_404_names_the_base_path_that_was_left_out(api, op):
    api.answers["/x"] = (404, {}, b"")
    assert "ends in /v1" in call(op(top={"servers": [{"url": "/v1"}]})).text


def test_paging_links_reach_the_model(api, op):
    api.answers["/x"] = (200, {"Link": '</x?page=2>; rel="next"', "X-Total-Count": "9", "Set-Cookie": "a=b"}, [1])
    tool = op()
    result = call(tool)
    assert result.text == '[1]\nLink: </x?page=2>; rel="next"\nX-Total-Count: 9'
    assert result.meta["mcpbridge/http"]["headers"]["x-total-count"] == "9"
    assert tool.invoke() == [1]
    assert api.last.headers["Cookie"] is None


def test_sizes_are_bounded(api, op):
    tool = op(options={"max_answer_bytes": 50_000})
    api.answers["/x"] = (200, {"Content-Encoding": "gzip"}, gzip.compress(b" " * 10**7))
    result = call(tool)
    assert result.is_error
    assert "succeeded (HTTP 200 OK), but its answer is over the limit of 50000" in result.text
    api.answers["/x"] = (500, {}, b"x" * 10**6)
    assert len(call(tool).text) < 8100


def test_output_schemas_are_off_unless_asked_for_and_forbid_nothing(api, op):
    responses = {"200": body(record("id", id=INTEGER, password={**STRING, "writeOnly": True}))}
    assert op(responses=responses).output_schema is None
    tool = op(responses=responses, options={"output_schemas": True})
    assert tool.output_schema["properties"] == {"id": {"anyOf": [INTEGER, {}]}}
    for answer in ((200, {}, {"id": "text"}), (200, {}, [1]), (204, {}, b"")):
        api.answers["/x"] = answer
        result = call(tool)
        assert not result.is_error
        jsonschema.validate(result.structured, tool.output_schema)


def test_a_request_that_may_have_arrived_is_not_sent_again(api, op):
    api.answers["/x"] = HANG_UP
    with pytest.raises(ToolConnectionError, match="may have run"):
        op("post").invoke()
    assert len(api.requests) == 1
    with pytest.raises(ToolConnectionError):
        op(options={"retry": ["op"]}).invoke()
    assert len(api.requests) == 4


def test_nor_is_one_whose_redirect_leads_nowhere(api, op):
    api.answers["/x"] = (303, {"Location": f"http://127.0.0.1:{free_port()}/"}, b"")
    with pytest.raises(ToolConnectionError, match="may have run"):
        op("post").invoke()
    assert len(api.requests) == 1


def test_an_api_that_is_down_slow_or_not_named(api, op, load):
    with pytest.raises(ToolConnectionError, match="did not run: it cannot be reached"):
        op(options={"base_url": f"http://127.0.0.1:{free_port()}"}).invoke()
    api.answers["/x"] = lambda _: time.sleep(0.3) or (200, {}, b"")
    with pytest.raises(ToolTimeoutError, match="may have run"):
        op(options={"invocation_timeout": 0.05}).invoke()
    with pytest.raises(ToolConnectionError, match="Give base_url"):
        load(described(one()))["op"].invoke()


@pytest.mark.parametrize(
    ("status", "requests", "is_error"),
    [
        (307, [("POST", b"[1]")] * 2, False),
        (303, [("POST", b"[1]"), ("GET", b"")], False),
        (301, [("POST", b"[1]")], True),
    ],
)
def test_a_redirect_repeats_a_write_only_if_it_asks_for_that(api, op, status, requests, is_error):
    api.answers["/x"] = (status, {"Location": "/y"}, b"")
    assert call(op("post", requestBody=body({})), body=[1]).is_error is is_error
    assert [(each.method, each.body) for each in api.requests] == requests


def test_redirects_end(api, op):
    api.answers["/x"] = (302, {"Location": "/x"}, b"")
    assert call(op()).is_error
    assert len(api.requests) == 11
