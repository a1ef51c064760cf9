"""Seeded properties of the line framing that both ends of stdio share."""

import asyncio
import json
import os
import random
import tracemalloc
from itertools import pairwise

import pytest
from hypothesis import given, settings, strategies as st

from mcpbridge.protocol.framing import dumps, salvage_id, typed_message
from mcpbridge.protocol.pipes import LineReader, Writer

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(st.characters(min_codepoint=0xD7F0, max_codepoint=0xD810)),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["id", "method", "jsonrpc", "error"]), inner)
    ),
    max_leaves=8,
)


async def piped(chunks, limit):
    read_end, write_end = os.pipe()
    lines, ended, drained = [], asyncio.Event(), asyncio.Event()
    LineReader(read_end, limit, lines.append, lambda ends: lines.append(None), ended.set)
    writer = Writer(write_end, drained.set, lambda: None)
    for chunk in chunks:
        drained.clear()
        writer.write(chunk)
        await drained.wait()
    writer.stop()
    os.close(write_end)
    await ended.wait()
    os.close(read_end)
    return lines


@pytest.mark.parametrize("seed", range(20))
def test_lines_come_out_whole_however_they_are_cut(seed):
    dice = random.Random(seed)
    sizes = [dice.choice([0, 1, 999, 1000, 1001, 70_000]) for _ in range(12)]
    lines = [b"x" + dice.randbytes(size - 1).replace(b"\n", b"\xff") if size else b"" for size in sizes]
    data = b"\n".join(lines)
    cuts = sorted({0, len(data), *(dice.randrange(len(data)) for _ in range(30))})
    chunks = [data[start:end] for start, end in pairwise(cuts)]
    assert asyncio.run(piped(chunks, 1000)) == [line if len(line) <= 1000 else None for line in lines if line]


def test_a_line_without_end_costs_no_more_memory_than_the_limit():
    tracemalloc.start()
    try:
        assert asyncio.run(piped([*[b"x" * 100_000] * 500, b"\nnext"], 1_000_000)) == [None, b"next"]
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


@seeded
@given(values)
def test_any_value_is_sent_as_one_line_of_strict_json(value):
    line = dumps(value)
    assert b"\n" not in line
    json.loads(line.decode(), parse_constant=pytest.fail)


@seeded
@given(values)
def test_any_json_is_a_message_or_a_value_error(value):
    try:
        assert typed_message(value).jsonrpc == "2.0"
    except ValueError as error:
        assert str(error)


@seeded
@given(st.integers(-(10**9), 10**9) | st.text("az09-", max_size=9), st.booleans(), st.binary())
def test_an_id_is_salvaged_from_either_end_and_never_from_inside(request_id, first, junk):
    member, body = b'"id":' + json.dumps(request_id).encode(), b'"params":{"id":5,"x":"' + junk.hex().encode()
    line = b'{"jsonrpc":"2.0",' + (member + b"," + body if first else body + b'"},' + member + b"}")
    assert salvage_id(line) == request_id
    assert salvage_id(b"{" + body + b'","id":6}}') is None
