"""A chain's cost grows with its length, and no faster."""

import asyncio
import cProfile
import pstats

import pytest

from mcpbridge import ToolCall, ToolInvoker, Toolset, tool
from mcpbridge.chains.toolset import build_chains


@tool
async def add(a: int, b: int) -> int:
    return a + b


def step(a, b):
    return {"tool": "add", "with": {"a": {"from": a}, "b": {"from": b}}}


def in_a_row(length):
    return {f"s{n}": step(f"s{n - 1}" if n else "input.x", "input.x") for n in range(length)}


def written_backwards(length):
    return dict(reversed(in_a_row(length).items()))


def side_by_side(length):
    return {f"s{n}": step("input.x", f"not_null(input.y{n}, `1`)") for n in range(length)}


def function_calls(steps):
    async def build_and_call():
        tools = Toolset([add])
        invoker = ToolInvoker([tools, build_chains({"long": {"steps": steps}}, tools)])
        (message,) = await invoker.invoke_async([ToolCall("1", "long", {"x": 1})])
        assert not message.is_error, message.text

    with cProfile.Profile() as profile:
        asyncio.run(build_and_call())
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("shape", [in_a_row, written_backwards, side_by_side])
def test_four_times_the_steps_cost_four_times_as_much(shape):
    function_calls(shape(2))  # imports
    assert function_calls(shape(240)) < 4.3 * function_calls(shape(60))
