import asyncio
import json

import httpx2
import pytest

from mcpbridge.client.transports.event_limit import limit_events

LARGE = "x" * 5000


def received(messages, newline, chunk_size):
    sent = "".join(f"event: message{newline}data: {json.dumps(each)}{newline * 2}" for each in messages).encode()

    async def chunks():
        for start in range(0, len(sent), chunk_size):
            yield sent[start : start + chunk_size]

    async def read():
        response = httpx2.Response(200, headers={"Content-Type": "text/event-stream"}, content=chunks())
        await limit_events(2000, response)
        return (await response.aread()).decode()

    events = asyncio.run(read()).split(newline * 2)
    return [json.loads(event.partition("data: ")[2]) for event in events if "data: " in event]


@pytest.mark.parametrize("chunk_size", [1, 700, 100_000])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_only_the_large_answers_become_errors_wherever_their_id_stands(newline, chunk_size):
    small = {"jsonrpc": "2.0", "id": 4, "result": "x" * 1900}
    messages = [
        {"jsonrpc": "2.0", "id": 1, "result": LARGE},
        {"result": LARGE, "jsonrpc": "2.0", "id": "two"},
        {"jsonrpc": "2.0", "id": 3, "method": "elicitation/create", "params": LARGE},
        small,
    ]
    *refused, last = received(messages, newline, chunk_size)
    assert [each["id"] for each in refused] == [1, "two"]
    assert all("2000 bytes (max_message_bytes)" in each["error"]["message"] for each in refused)
    assert last == small
