import asyncio
import json
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import pytest

from mcpbridge import (
    ComponentTool,
    Context,
    Pipeline,
    PipelineTool,
    SchemaGenerationError,
    Secret,
    SerializationError,
    State,
    ToolArgumentError,
    ToolCall,
    ToolInvoker,
    Toolset,
    component,
    from_dict,
    tool,
)
from tests.support.calls import call
from tests.support.components import Configured, HTTPScaler, Point, SavesItself, scale_and_label, shout
from tests.support.processes import ROOT, run

MODULES = ["tests.support.components"]


def test_name_description_and_schemas_come_from_the_class():
    made = ComponentTool(HTTPScaler())
    assert (made.name, made.description) == ("http_scaler", "Scale a point.")
    assert made.parameters["required"] == ["point"]
    assert made.parameters["properties"]["point"]["description"] == "Where it is."
    assert made.output_schema["properties"]["size"] == {"type": "integer"}
    assert made.invoke(point={"x": 1, "y": 2}) == {"point": Point(2, 4), "size": 6}


def test_given_name_description_and_parameters_win():
    schema = {"type": "object", "properties": {"point": {"type": "object"}}}
    made = ComponentTool(HTTPScaler(), "other", "", schema)
    assert made.tool_spec == {"name": "other", "description": "", "parameters": schema}
    assert made.invoke(point={"x": 1, "y": 1})["size"] == 4


def test_an_undecorated_dataclass_with_an_async_run_is_a_component():
    @dataclass
    class Greeter:
        greeting: str

        async def run(self, name: str) -> str:
            """Greet someone."""
            return f"{self.greeting} {name}"

    made = ComponentTool(Greeter("Hi"))
    assert made.description == "Greet someone."
    assert asyncio.run(made.invoke_async(name="Bo")) == "Hi Bo"


def test_async_callers_get_run_async():
    class Both:
        def run(self) -> str:
            return "sync"

        async def run_async(self) -> str:
            return "async"

    made = ComponentTool(Both())
    assert (made.invoke(), asyncio.run(made.invoke_async())) == ("sync", "async")


def test_what_a_model_cannot_give_is_left_out():
    class Busy:
        def run(
            self,
            text: str,
            state: State,
            context: Context,
            callback: Callable[[str], None] | None = None,
            event: threading.Event | None = None,
        ) -> str:
            return f"{text} {state['user']} {context.call_id}"

    made = ComponentTool(Busy())
    assert list(made.parameters["properties"]) == ["text"]
    assert ToolInvoker([made]).invoke([ToolCall("7", "busy", {"text": "a"})], State({"user": "u"}))[0].text == "a u 7"
    with pytest.raises(ToolArgumentError, match="no parameter 'callback'"):
        made.invoke(text="a", callback="print")


@pytest.mark.parametrize("candidate", ["text", HTTPScaler, shout, Pipeline()])
def test_a_non_component_is_a_type_error(candidate):
    with pytest.raises(TypeError, match="component"):
        ComponentTool(candidate)


def test_the_decorator_needs_a_run_method():
    with pytest.raises(TypeError, match="no run method"):
        component(Point)


def test_a_component_in_a_pipeline_is_refused():
    pipeline = scale_and_label()
    with pytest.raises(ValueError, match="belongs to a pipeline"):
        ComponentTool(pipeline.get_component("scale"))


def test_a_required_parameter_needs_a_type_with_a_schema():
    class Untyped:
        def run(self, text): ...

    class Opaque:
        def run(self, event: threading.Event): ...

    with pytest.raises(ValueError, match="has no type"):
        ComponentTool(Untyped())
    with pytest.raises(SchemaGenerationError, match="'event'"):
        ComponentTool(Opaque())
    assert ComponentTool(Opaque(), inputs_from_state={"e": "event"}).parameters["properties"] == {}


@pytest.mark.parametrize(
    "options",
    [
        {"inputs_from_state": {"key": "piont"}},
        {"outputs_to_state": {"key": {"source": "piont"}}},
        {"outputs_to_string": {"source": "piont"}},
    ],
)
def test_mappings_are_checked_against_the_component(options):
    with pytest.raises(ValueError, match="Did you mean 'point'"):
        ComponentTool(HTTPScaler(), **options)


def test_state_mappings_apply():
    made = ComponentTool(
        HTTPScaler(),
        inputs_from_state={"at": "point"},
        outputs_to_state={"at": {"source": "point"}},
        outputs_to_string={"source": "size"},
    )
    state = State({"at": Point(1, 1)})
    assert ToolInvoker([made]).invoke([ToolCall("1", made.name)], state)[0].text == "4"
    assert state["at"] == Point(2, 2)


def test_inputs_can_be_declared_per_instance():
    class Template:
        def __init__(self, *names):
            component.set_input_types(self, **dict.fromkeys(names, Annotated[str, "A word."]))
            component.set_input_type(self, "times", int, default=2)
            component.set_output_types(self, text=str)

        def run(self, context: Context, **values):
            times = values.pop("times")
            return {"text": "".join(values.values()) * times}

    one, other = ComponentTool(Template("a")), ComponentTool(Template("b", "c"))
    assert one.parameters["properties"]["a"] == {"type": "string", "description": "A word."}
    assert other.parameters["required"] == ["b", "c"]
    assert other.invoke(b="x", c="y") == {"text": "xyxy"}
    with pytest.raises(ToolArgumentError, match="no parameter 'b'"):
        one.invoke(a="x", b="y")
    with pytest.raises(ValueError, match="kwargs"):
        component.set_input_types(HTTPScaler(), more=int)


def test_racing_calls_warm_up_once_and_closing_twice_closes_once():
    events = []

    class Model:
        def warm_up(self):
            events.append("warm")

        def close(self):
            events.append("close")

        def run(self) -> int:
            return len(events)

    made = ComponentTool(Model())
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: made.invoke(), range(8))) == {1}
    Toolset([made]).warm_up()
    made.close()
    made.close()
    made.invoke()
    assert events == ["warm", "close", "warm"]


def configured(**changes):
    arguments = {"folder": Path("a/b"), "origin": Point(3, 4), "api_key": Secret.from_env_var("KEY"), "shape": shout}
    return ComponentTool(Configured(**{**arguments, "inner": HTTPScaler(5), **changes}))


def test_components_and_pipelines_come_back_in_a_new_process():
    chain = PipelineTool(scale_and_label(), name="chain", description="")
    saved = json.dumps(Toolset([configured(), ComponentTool(SavesItself("ab")), chain]).to_dict())
    code = f"""
import json, sys, mcpbridge
saved = json.load(sys.stdin)
tools = mcpbridge.from_dict(saved, allowed_modules={MODULES})
assert tools.to_dict() == saved
print(tools[0].invoke(), tools[1].invoke(), tools[2].invoke(point=dict(x=1, y=1))["label"], sep="|")
"""
    done = run(sys.executable, "-c", code, input=saved, cwd=ROOT)
    assert done.stdout == "B 3 ${KEY} 5|a-b|4 m\n", done.stderr


def test_loading_needs_the_module_to_be_allowed():
    with pytest.raises(SerializationError, match=r"allowed_modules=\['tests.support.components'\]"):
        from_dict(ComponentTool(HTTPScaler()).to_dict())


def test_saved_data_cannot_build_a_class_that_is_no_component():
    saved = ComponentTool(HTTPScaler()).to_dict()
    saved["data"]["component"] = {"type": f"{MODULES[0]}.Point", "data": {"x": 1, "y": 1}}
    with pytest.raises(SerializationError, match="not a component"):
        from_dict(saved, allowed_modules=MODULES)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"api_key": "sk-12345"}, "looks like a credential"),
        ({"inner": {"Authorization": "sk-12345"}}, "looks like a credential"),
        ({"shape": lambda text: text}, "lambda"),
        ({"inner": threading.Event()}, "would not come back"),
        ({"inner": {1: 2}}, "would not come back"),
    ],
)
def test_what_cannot_be_saved_faithfully_is_refused(changes, reason):
    with pytest.raises(SerializationError, match=reason) as caught:
        configured(**changes).to_dict()
    assert "sk-12345" not in str(caught.value)


def test_an_override_keeps_the_descriptions_of_the_run_that_it_replaces():
    class Base:
        def run(self, text: str):
            """Shout.

            Args:
                text: What to say.
            """

    class Loud(Base):
        def run(self, text: str):
            return text.upper()

    made = ComponentTool(Loud())
    assert (made.description, made.parameters["properties"]["text"]["description"]) == ("Shout.", "What to say.")


def test_a_run_that_yields_is_a_tool_and_a_step_whatever_its_return_type():
    class Speller:
        def run(self, word: str) -> Iterable[str]:
            yield from word

    class Shouter:
        def run(self, text: str) -> str:
            return text.upper()

    assert call(ComponentTool(Speller()), {"word": "ab"}).text == "ab"
    for first in (Speller(), tool(Speller().run)):
        pipeline = Pipeline().add_component("a", first).add_component("b", Shouter()).connect("a", "b")
        assert pipeline.run({"word": "ab"}) == {"b": {"result": "AB"}}
