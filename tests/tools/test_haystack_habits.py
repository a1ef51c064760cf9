"""What programs written for Haystack count on."""

import pytest
from haystack import tools as theirs
from haystack.components.agents import State as AgentState

from mcpbridge import (
    MCPToolset,
    SerializationError,
    State,
    Tool,
    ToolServer,
    Toolset,
    deserialize_tools_or_toolset_inplace,
    from_dict,
    tool,
)
from tests.support import haystack_objects as objects
from tests.support.calls import call

ALLOWED = ["haystack", objects.__name__]


def test_a_function_receives_haystacks_state():
    def count(step: int, state: AgentState | None = None) -> int:
        state.set("count", state.get("count") + step if state.has("count") else step)
        return state.data["count"]

    made, state = tool(count), State({"count": 1})
    assert list(made.parameters["properties"]) == ["step"]
    assert (call(made, {"step": 2}, state).text, state["count"]) == ("3", 3)


def test_what_haystack_saved_loads_with_allowed_modules():
    saved, saved_set = objects.plain_tool().to_dict(), theirs.Toolset([objects.plain_tool()]).to_dict()
    holder = {"tools": [saved]}
    deserialize_tools_or_toolset_inplace(holder, allowed_modules=ALLOWED)
    loaded = [
        from_dict(saved, allowed_modules=ALLOWED),
        Tool.from_dict(saved, allowed_modules=ALLOWED),
        Toolset.from_dict(saved_set, allowed_modules=ALLOWED)["upper"],
        *holder["tools"],
    ]
    assert [each.invoke(text="a") for each in loaded] == ["A"] * 4
    finder = Tool.from_dict(theirs.ComponentTool(objects.Finder()).to_dict(), allowed_modules=ALLOWED)
    assert "About tea" in call(finder, {"query": "tea"}).text
    with pytest.raises(SerializationError, match=objects.__name__):
        from_dict(saved, allowed_modules=["haystack"])


def test_an_error_that_passed_through_haystack_is_prefixed_once():
    def fail(text: str):
        raise ValueError("No.")

    class Logged(theirs.Tool):
        def invoke(self, **arguments):
            return super().invoke(**arguments)

    for each in (Logged("fail", "", objects.TEXT, fail), *Toolset([tool(fail)]).to_haystack()):
        assert call(Toolset([each])[0], {"text": "a"}).text == "Tool 'fail' failed: ValueError: No."
        with MCPToolset(ToolServer([each], mask_errors=True)) as masked:
            assert "internal error" in call(masked["fail"], {"text": "a"}).text
