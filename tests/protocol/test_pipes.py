"""Pipes served by the loop and by threads. Windows has only the second kind, and so have files and terminals."""

import asyncio
import os
import threading

import pytest

from mcpbridge.protocol.pipes import LineReader, Writer

pytestmark = pytest.mark.portable


@pytest.fixture(params=[pytest.param("loop", marks=pytest.mark.posix), "threads"])
def pipe(request, monkeypatch):
    if request.param == "threads":
        monkeypatch.setattr("mcpbridge.protocol.pipes.make_pollable", lambda descriptor: False)
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb", 0) as source, os.fdopen(writing, "wb", 0) as sink:
        yield source, sink


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


def test_lines_arrive_in_order_and_both_ends_are_released(pipe):
    source, sink = pipe
    sent = [b"%d " % number + b"x" * 5000 for number in range(200)]
    lines, drained, ended = [], threading.Event(), threading.Event()

    async def main():
        LineReader(source.fileno(), 10_000, lines.append, pytest.fail, ended.set, source.close)
        writer = Writer(sink.fileno(), drained.set, pytest.fail, sink.close)
        for line in sent:
            writer.write(line + b"\n")
        await until(drained.is_set)
        writer.stop()
        await until(lambda: ended.is_set() and source.closed and sink.closed)

    asyncio.run(main())
    assert lines == sent


def test_stopping_does_not_wait_for_a_read_and_delivers_nothing_more(pipe):
    source, sink = pipe
    lines = []

    async def main():
        reader = LineReader(source.fileno(), 100, lines.append, pytest.fail, pytest.fail, source.close)
        sink.write(b"first\n")
        await until(lambda: lines)
        await asyncio.sleep(0.05)  # for the next read to begin
        reader.stop()
        sink.close()
        await until(lambda: source.closed)

    asyncio.run(main())
    assert lines == [b"first"]


def test_a_paused_reader_goes_on_when_resumed_and_is_released_when_stopped(pipe):
    source, sink = pipe
    lines = []

    async def main():
        def take(line):
            lines.append(line)
            reader.pause()

        reader = LineReader(source.fileno(), 100, take, pytest.fail, pytest.fail, source.close)
        sink.write(b"first\n")
        await until(lambda: lines)
        sink.write(b"second\n")
        await asyncio.sleep(0.05)
        assert lines == [b"first"]
        reader.resume()
        await until(lambda: len(lines) == 2)
        reader.stop()
        await until(lambda: source.closed)

    asyncio.run(main())


def test_stopping_does_not_wait_for_a_write_that_nobody_reads(pipe):
    source, sink = pipe

    async def main():
        writer = Writer(sink.fileno(), pytest.fail, lambda: None, sink.close)
        writer.write(b"x" * 5_000_000)
        await asyncio.sleep(0.05)
        assert writer.backlog
        writer.stop()
        source.close()
        await until(lambda: sink.closed)

    asyncio.run(main())
