import sqlite3
from typing import Annotated

import pytest

from mcpbridge import (
    ComponentTool,
    Context,
    FromState,
    Pipeline,
    PipelineTool,
    State,
    ToolCall,
    ToolInvocationError,
    ToolInvoker,
    from_dict,
    prompt,
    resource,
    tool,
)
from mcpbridge.core.runtime.concurrency import run_blocking

Tenant = Annotated[str, FromState("tenant")]


def greet(name: str, tenant: Tenant) -> str:
    return f"{name}@{tenant}"


class Greeter:
    def run(self, name: str, tenant: Tenant) -> str:
        return f"{name}@{tenant}"


class Signer:
    def run(self, text: str, company: Tenant) -> str:
        return f"{text} of {company}"


def called(a_tool, state, **arguments):
    return ToolInvoker([a_tool]).invoke([ToolCall("1", a_tool.name, arguments)], State(state))[0]


@pytest.mark.parametrize("make", [lambda: tool(greet), lambda: ComponentTool(Greeter())])
def test_it_is_a_spelling_of_inputs_from_state(make):
    made = make()
    assert made.inputs_from_state == {"tenant": "tenant"}
    assert list(made.parameters["properties"]) == ["name"]
    assert called(made, {"tenant": "acme"}, name="ada", tenant="forged").text == "ada@acme"
    assert "the State has no 'tenant'" in called(made, {}, name="ada", tenant="forged").text


def test_it_survives_saving():
    loaded = from_dict(tool(greet).to_dict(), allowed_modules=[__name__])
    assert called(loaded, {"tenant": "acme"}, name="ada").text == "ada@acme"


def test_the_type_needs_no_schema_and_may_be_optional():
    @tool
    def kind(db: Annotated[sqlite3.Connection, FromState("db")] | None = None) -> str:
        return type(db).__name__

    assert not kind.parameters["properties"]
    assert called(kind, {}).text == "NoneType"
    assert called(kind, {"db": 5}).text == "int"


def test_inputs_from_state_can_give_the_parameter_another_key():
    assert called(tool(greet, inputs_from_state={"org": "tenant"}), {"org": "acme"}, name="ada").text == "ada@acme"


def test_each_step_of_a_pipeline_gets_it():
    pipeline = Pipeline()
    pipeline.add_component("greeter", Greeter())
    pipeline.add_component("signer", Signer())
    pipeline.connect("greeter", "signer.text")
    made = PipelineTool(pipeline, name="letter", description="")
    assert list(made.parameters["properties"]) == ["name"]
    assert called(made, {"tenant": "acme"}, name="ada").structured == {"signer": "ada@acme of acme"}


def test_a_haystack_component_gets_it_alone_and_in_a_pipeline():
    from haystack import Pipeline, component

    @component
    class Theirs:
        @component.output_types(text=str)
        def run(self, name: str, tenant: Tenant):
            return {"text": f"{name}@{tenant}"}

    pipeline = Pipeline()
    pipeline.add_component("theirs", Theirs())
    for made in (ComponentTool(Theirs()), PipelineTool(pipeline, name="theirs", description="")):
        assert list(made.parameters["properties"]) == ["name"]
        assert called(made, {"tenant": "acme"}, name="ada").structured == {"text": "ada@acme"}


def test_resources_and_prompts_get_it():
    page, letter = resource("people://{name}")(greet), prompt(greet)
    context = Context(state=State({"tenant": "acme"}))
    assert [each["name"] for each in letter.arguments] == ["name"]
    assert run_blocking(page.read_async("people://ada", {"name": "ada"}, context))[0].text == "ada@acme"
    result = run_blocking(letter.get_async({"name": "ada", "tenant": "forged"}, context))
    assert result.messages[0].content.text == "ada@acme"
    with pytest.raises(ToolInvocationError, match="the State has no 'tenant'"):
        letter.get({"name": "ada", "tenant": "forged"})


def test_mistakes_are_refused_with_the_fix():
    def bare(tenant: Annotated[str, FromState]): ...
    def as_default(tenant: str = FromState("tenant")): ...
    def twice(one: Tenant, two: Tenant): ...

    for function, fix in [(bare, "needs its key"), (as_default, "goes in the type"), (twice, "both take")]:
        with pytest.raises(ValueError, match=fix):
            tool(function)
    with pytest.raises(ValueError, match="both take"):
        tool(greet, inputs_from_state={"tenant": "name"})
    with pytest.raises(ValueError, match="both in the URI and a parameter"):
        resource("people://{name}/{tenant}")(greet)
