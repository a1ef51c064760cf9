"""The `rules` middleware."""

from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field

from mcpbridge import (
    Approval,
    Caller,
    ConfigError,
    Rules,
    Tool,
    ToolCall,
    ToolInvoker,
    ToolRefusedError,
    from_dict,
    tool,
)
from tests.support.wire import failed, text


class Options(BaseModel):
    force: bool = True


@tool
def push(
    repo: str = "secrets",
    branch: Annotated[str, AfterValidator(str.lower)] = "dev",
    force: bool = False,
    number: int | str = 1,
    path: str | None = None,
    owner_name: Annotated[str, Field(alias="owner")] = "acme",
    options: Options | None = None,
) -> str:
    return f"pushed to {repo}"


def outcome(rules, arguments, *, inner=(), caller=None, target=push):
    middlewares = [rules if isinstance(rules, Rules) else Rules(rules), *inner]
    (message,) = ToolInvoker([target], middlewares=middlewares).invoke(
        [ToolCall("1", target.name, arguments)], caller=caller
    )
    assert not message.is_error or isinstance(message.error, ToolRefusedError), message.text
    return message.text


@pytest.mark.parametrize(
    ("rule", "arguments", "said"),
    [
        ("repo == 'website'", {"repo": "website"}, "pushed to website"),
        ("repo == 'website'", {"repo": "other"}, "must satisfy \"repo == 'website'\""),
        ("repo != 'secrets'", {}, "must satisfy"),  # the default
        ("!force", {}, "pushed"),
        ("force != `true`", {"force": "true"}, "must satisfy"),  # JSON text, which is decoded
        ("force != `true`", {"force": 1}, "cannot be evaluated"),
        ("branch != 'main'", {"branch": "MAIN"}, "must satisfy"),  # as the function gets it
        ("owner != 'evil'", {"owner_name": "evil"}, "must satisfy"),  # its other name
        ("number != `5`", {"number": "5"}, "compares text with a number"),
        ("!(number > `5`)", {"number": "9"}, "compares text with a number"),
        ("path != '/etc'", {}, "needs a value for 'path'"),
        ("path != '/etc'", {"path": None}, "needs a value for 'path'"),
        ("options.force != `true`", {"options": {}}, "needs a value for 'options.force'"),
        ("reop != 'secrets'", {"repo": "x"}, "needs a value for 'reop'"),
        ("repo", {"repo": "x"}, "gives text, and not true or false"),
        ("starts_with(number, 'a')", {}, "starts_with() was given the wrong type"),
        ("lower(repo) != 'secrets'", {"repo": "Secrets"}, "must satisfy"),
        ("is_within(path, '/srv/docs/')", {"path": "/srv/docs/a.md"}, "pushed"),
        ("is_within(path, '/srv/docs')", {"path": "/srv/docs-private/a.md"}, "must satisfy"),
        ("is_within(path, '/srv/docs')", {"path": "/srv/docs/../keys"}, "must satisfy"),
        (["repo == 'a'", "branch == 'b'"], {"repo": "a"}, "must satisfy \"branch == 'b'\""),
    ],
)
def test_a_rule_sees_the_arguments_as_they_will_run(rule, arguments, said):
    assert said in outcome(rule, arguments)


def test_an_optional_argument_may_be_read_as_null():
    rules = Rules("path == `null` || is_within(path, '/srv')", optional="path", message="Stay in /srv.")
    assert [outcome(rules, given).endswith("Stay in /srv.") for given in ({}, {"path": "/etc"})] == [False, True]


def test_a_lenient_tool_gets_the_default_that_was_checked_and_no_undeclared_argument():
    def run(**given):
        return f"ran with {given}"

    schema = {"type": "object", "properties": {"repo": {"type": "string", "default": "website"}}}
    lenient, open_ended = Tool("a", "", schema, run), Tool("b", "", {**schema, "additionalProperties": True}, run)
    assert outcome("repo == 'website'", {}, target=lenient) == "ran with {'repo': 'website'}"
    assert "no parameter 'repository'" in outcome("repo == 'website'", {"repository": "x"}, target=lenient)
    assert "no parameter 'Repo'" in outcome("repo == 'website'", {"Repo": "x"}, target=open_ended)
    assert "ran" in outcome("repo == 'website'", {"colour": "x"}, target=open_ended)


def test_arguments_that_are_changed_further_in_are_checked_again():
    editing = Approval(lambda call: {"repo": "secrets"})
    assert "must satisfy" in outcome("repo == 'website'", {"repo": "website"}, inner=[editing])


def test_a_rule_can_depend_on_the_caller_and_their_roles():
    rules = Rules("repo == caller().name", roles=["temp", "staff"], except_roles="lead")
    callers = [Caller(name, roles=roles) for name, roles in [("ada", ("temp",)), ("bob", ("temp",)), ("bob", ())]]
    callers.append(Caller("bob", roles=("staff", "lead")))
    assert ["pushed" in outcome(rules, {"repo": "ada"}, caller=each) for each in callers] == [True, False, True, True]


def test_rules_are_saved_whole():
    rules = Rules("repo == 'a'", tools="push", optional="path", roles="r", except_roles="e", message="No.")
    assert from_dict(rules.to_dict()) == rules
    assert outcome(from_dict(rules.to_dict()), {}, caller=Caller("x", roles=("r",))).endswith("No.")


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        ("repo = 'a'", "not valid JMESPath"),
        ("startswith(a, 'b')", "Did you mean 'starts_with'"),
        ([], "is empty"),
        ("repo ==\u00a0'a'", "no-break space"),
        ("repo == \u2018a\u2019", "curly quotes"),
        ('repo != "secrets"', "single quotes"),
        ("force != true", "backticks"),
    ],
)
def test_a_rule_that_could_never_work_is_refused_at_once(rule, complaint):
    with pytest.raises(ConfigError, match=complaint):
        Rules(rule)


@pytest.mark.slow
def test_rules_in_a_config_hold_for_a_server_through_chains_and_search(served, rogue):
    chain = {"steps": {"only": {"tool": "a__add", "with": {"a": {"from": "input.a"}, "b": 1}}}}
    rules = {"rules": {"tools": "a__add", "require": "a < `10`"}}
    served.start({"a": rogue.entry()}, pipelines={"next": chain}, middleware=[rules], search=True)
    for name, extra in (("a__add", {"b": 1}), ("next", {})):
        assert not failed(served.call("call_tool", name=name, arguments={"a": 9, **extra}))
        for big in (10, "10"):
            assert "refused by a rule" in text(served.call("call_tool", name=name, arguments={"a": big, **extra}))
    assert rogue.events("call") == ["add", "add"]
