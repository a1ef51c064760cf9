"""pydantic's aliases, on parameters and in results."""

import json
from dataclasses import dataclass
from typing import Annotated, NotRequired, TypedDict, Unpack

import pytest
from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from mcpbridge import (
    ComponentTool,
    FromState,
    Pipeline,
    PipelineTool,
    State,
    Tool,
    component,
    load_toolset,
    prompt,
    resource,
    tool,
)
from tests.support.calls import call

From = Annotated[str, Field(alias="from")]


class Mail(TypedDict):
    sender: From
    reply_to: NotRequired[Annotated[str, Field(alias="replyTo")]]


def annotated(sender: From) -> str:
    return sender


def by_default(sender: str = Field(validation_alias=AliasChoices("from", "author"))) -> str:
    return sender


def optional(sender: From | None = None) -> str:
    return sender


def unpacked(**mail: Unpack[Mail]) -> str:
    return mail["sender"]


class Mailer:
    def run(self, sender: From) -> str:
        return sender


def piped(step, **options):
    pipeline = Pipeline()
    pipeline.add_component("mail", step)
    return PipelineTool(pipeline, name="it", description="", outputs_to_string={"source": "mail"}, **options)


@pytest.mark.parametrize(
    "make",
    [
        *(lambda function=function: tool(function) for function in (annotated, by_default, optional, unpacked)),
        lambda: ComponentTool(Mailer()),
        lambda: piped(Mailer()),
        lambda: piped(tool(annotated)),
    ],
)
def test_a_model_sees_the_alias_and_both_names_work(make):
    made = make()
    assert "from" in made.parameters["properties"] and "sender" not in json.dumps(made.parameters)
    assert [call(made, {name: "ada"}).text for name in ("from", "sender")] == ["ada", "ada"]
    assert "from" in call(made, {"sender": ["ada"]}).text
    assert "are the same parameter" in call(made, {"from": "ada", "sender": "eve"}).text


def test_each_choice_of_alias_works():
    assert tool(by_default).invoke(author="ada") == "ada"


@pytest.mark.parametrize("step", [Mailer(), tool(annotated)])
def test_a_pipelines_mapping_uses_python_names_and_its_own_name_wins(step):
    made = piped(step, input_mapping={"who": ["mail.sender"]})
    assert list(made.parameters["properties"]) == ["who"]
    assert call(made, {"who": "ada"}).text == "ada"


@pytest.mark.parametrize("name", ["from", "sender"])
def test_a_chain_takes_both_names(tmp_path, name):
    (tmp_path / "mail.py").write_text(
        f"from mcpbridge import tool\nfrom {__name__} import annotated\nit = tool(annotated)"
    )
    step = {"tool": "annotated", "with": {name: {"from": "input.who"}}}
    config = {"local": ["mail.py"], "pipelines": {"send": {"description": "Send.", "steps": {"mail": step}}}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with load_toolset(tmp_path / "config.json") as tools:
        assert call(tools["send"], {"who": "ada"}).text == "ada"


def test_a_schema_that_has_the_python_name_still_works():
    made = Tool("it", "", {"properties": {"sender": {"type": "string"}}, "required": ["sender"]}, annotated)
    assert made.invoke(sender="ada") == made.invoke(**{"from": "ada"}) == "ada"


def test_middleware_sees_one_name_whichever_was_sent():
    seen = []

    async def look(call, call_next):
        seen.append(call.arguments)
        return await call_next(call)

    call(tool(annotated), {"sender": "ada"}, middlewares=[look])
    assert seen == [{"from": "ada"}]


def test_an_alias_is_no_way_to_set_what_comes_from_the_state():
    def marked(sender: Annotated[From, FromState("user")] = "nobody") -> str:
        return sender

    for made in (tool(marked), tool(optional, inputs_from_state={"user": "sender"})):
        assert not made.parameters["properties"]
        assert call(made, {"from": "eve"}, State({"user": "ada"})).text == "ada"
        assert "eve" not in call(made, {"from": "eve"}).text
    assert prompt(marked).get({"from": "eve"}).messages[0].content.text == "nobody"


def test_two_parameters_of_one_name_are_refused():
    def mail(sender: From, author: From): ...

    with pytest.raises(ValueError, match="'sender' and 'author' would both be called 'from'"):
        tool(mail)


def test_prompts_and_resources_take_both_names():
    asked = prompt(annotated, completions={"sender": ["ada"]})
    assert [each["name"] for each in asked.arguments] == ["from"]
    assert asked.complete("from", "a")["values"] == ["ada"]
    for name in ("from", "sender"):
        assert asked.get({name: "ada"}).messages[0].content.text == "ada"
        assert resource(f"mail://{{{name}}}")(annotated).read("mail://ada", {name: "ada"})[0].text == "ada"


@dataclass
class Letter:
    sender: From


class Aliased(BaseModel):
    sender: From


class Plain(Aliased):
    model_config = ConfigDict(serialize_by_alias=False)


class Insistent(Aliased):
    model_config = ConfigDict(serialize_by_alias=True)


class Mixed(BaseModel):
    plain: Plain
    insistent: Insistent


ADA = {"from": "ada"}
RESULTS = [
    (Mail, {"sender": "ada", "reply_to": "bo"}, {"from": "ada", "replyTo": "bo"}),
    (Mail, {"from": "ada", "replyTo": "bo", "more": 1}, {"from": "ada", "replyTo": "bo", "more": 1}),
    (dict[str, list[Mail | None]], {"all": [{"sender": "ada"}, None]}, {"all": [ADA, None]}),
    (Letter, Letter("ada"), ADA),
    (Aliased, Aliased(**ADA), ADA),
    (Plain, Plain(**ADA), {"sender": "ada"}),
    (dict[str, list[Plain]], {"all": [Plain(**ADA)]}, {"all": [{"sender": "ada"}]}),
    (Mixed, Mixed(plain=ADA, insistent=ADA), {"plain": {"sender": "ada"}, "insistent": ADA}),
    (dict, {"one": Plain(**ADA)}, {"one": {"sender": "ada"}}),
]


@pytest.mark.parametrize(("returns", "value", "sent"), RESULTS)
def test_a_result_has_the_keys_that_its_type_asks_for(returns, value, sent):
    def give() -> returns:
        return value

    class Giver:
        @component.output_types(it=returns)
        def run(self):
            return {"it": value}

    message = call(tool(give))
    assert (message.structured, json.loads(message.text), message.plain) == (sent, sent, value)
    assert call(ComponentTool(Giver())).structured == {"it": sent}
    assert json.loads(resource("mail://one")(give).read()[0].text) == sent


def test_the_output_schema_declines_aliases_with_its_class():
    def give() -> Plain:
        return Plain(**ADA)

    assert list(tool(give).output_schema["properties"]) == ["sender"]
    saved_with_aliases = tool(give, output_schema=Plain.model_json_schema())
    assert call(saved_with_aliases).structured == ADA


def test_a_typed_dict_is_given_by_alias_and_arrives_by_name():
    def send(mail: Mail) -> str:
        return mail["sender"]

    assert tool(send).invoke(mail=ADA) == "ada"
