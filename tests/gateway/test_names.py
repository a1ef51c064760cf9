"""Names and URIs that clash, or that a model API would refuse, stay reachable."""

import json
import re
from contextlib import ExitStack

import pytest

from mcpbridge import ResourceLink, ResourceNotFoundError, ToolResult, prompt, resource, tool
from tests.support.gateways import Served, gated
from tests.support.locking import definition
from tests.support.processes import eventually
from tests.support.serving import serving
from tests.support.wire import text

AWKWARD = ["files.read/all", "files_read_all", "x" * 70 + "1", "x" * 70 + "2", "a__b", "名前", "7up", "with space"]


def test_names_fit_every_model_api_route_by_table_and_are_the_same_at_each_start(tmp_path, rogue):
    def exposed(names):
        extra = rogue.entry("--extra", json.dumps([definition(name, name) for name in names]))
        with Served(tmp_path).start({"my server.v2": extra, "9": {**extra, "prefix": ""}}) as served:
            tools = {name: each["description"] for name, each in served.tools().items() if each["description"] in names}
            assert {name: json.loads(text(served.call(name)))[0] for name in tools} == tools
            return tools

    first = exposed(AWKWARD)
    assert sorted(first.values()) == sorted(AWKWARD * 2)
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name) for name in first)
    assert exposed(AWKWARD[::-1]) == first


def test_a_collision_goes_to_the_first_in_the_file_not_the_first_to_arrive(served, rogue, tmp_path, impatient, caplog):
    def entry(who):
        return {**rogue.entry(), "prefix": "", "env": {"WHO": who}}

    served.start({"slow": gated(entry("slow"), tmp_path / "gate"), "quick": entry("quick")})
    assert eventually(lambda: rogue.events("start")) and "env" not in served.tools()
    (tmp_path / "gate").touch()
    assert [text(served.call(name, name="WHO")) for name in ("env", "quick__env")] == ["slow", "quick"]
    assert "The name 'env' belongs to slow. It is served as 'quick__env'" in caplog.text


def test_servers_whose_prefixes_are_alike_stay_apart(served, rogue):
    served.start({name: {**rogue.entry(), "env": {"WHO": name}, "include": "env"} for name in ("a b", "a.b", "a_b")})
    assert [text(served.call(name, name="WHO")) for name in served.tools()] == ["a b", "a.b", "a_b"]


def library(who):
    @resource("notes://index")
    def index() -> str:
        return f"index of {who}"

    @resource("notes://page/{number}", completions={"number": [f"1{who}"]})
    def page(number: int) -> str:
        return f"page {number} of {who}"

    @resource(f"notes://only-{who}")
    def own() -> str:
        return f"only {who}"

    @prompt
    def review(topic: str) -> str:
        return f"{who} reviews {topic}"

    @tool
    def link(uri: str) -> ToolResult:
        return ToolResult([ResourceLink(uri, "link")])

    @tool
    def touch() -> str:
        index.notify_updated()
        return "touched"

    return [index, page, own, review, link, touch]


@pytest.fixture(scope="module")
def twins():
    """The entries of two servers with the same URIs, template, prompt and tools."""
    with ExitStack() as stack:
        urls = {who: stack.enter_context(serving(library(who))) for who in "ab"}
        yield {who: {"url": f"{url}/mcp"} for who, url in urls.items()}


def read(caller, uri):
    (contents,) = caller.read_resource(uri)
    assert contents.uri == uri
    return contents.text


@pytest.mark.parametrize("protocol", ["auto", "legacy"])
def test_the_same_uri_and_template_on_two_servers_both_stay_reachable(served, twins, protocol):
    caller = served.start(twins).caller(protocol=protocol)
    listed = {each.uri: each for each in caller.resources}
    assert {uri: read(caller, uri) for uri, each in listed.items() if not each.is_template} == {
        "notes://index": "index of a",
        "notes://only-a": "only a",
        "mcpbridge://b/notes://index": "index of b",
        "notes://only-b": "only b",
    }
    templates = [each for each in listed.values() if each.is_template]
    assert [read(caller, each.uri.replace("{number}", "3")) for each in templates] == ["page 3 of a", "page 3 of b"]
    assert [each.complete("number", "1")["values"] for each in templates] == [["1a"], ["1b"]]
    for missing in ("notes://none", "mcpbridge://b/notes://none", "mcpbridge://c/notes://index"):
        with pytest.raises(ResourceNotFoundError):
            caller.read_resource(missing)


@pytest.mark.parametrize(("prefix", "names"), [(None, ["a__review", "b__review"]), ("", ["review", "b__review"])])
def test_the_same_prompt_on_two_servers_both_stay_reachable(served, twins, prefix, names):
    caller = served.start({who: {**entry, "prefix": prefix} for who, entry in twins.items()}).caller()
    assert [each.name for each in caller.prompts] == names
    answers = [caller.get_prompt(name, {"topic": "tea"}).messages[0].content.text for name in names]
    assert answers == ["a reviews tea", "b reviews tea"]


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_link_in_a_result_leads_to_the_server_that_gave_it(served, twins, order):
    caller = served.start(twins).caller()  # which has not listed the resources
    for who in order:
        for uri, wanted in (("index", "index of"), ("page/5", "page 5 of"), (f"only-{who}", "only")):
            (link,) = caller[f"{who}__link"].invoke(uri=f"notes://{uri}")
            assert read(caller, link.uri) == f"{wanted} {who}"


def test_a_link_to_the_web_is_left_as_it_is(served, twins):
    caller = served.start(twins).caller()
    web = "https://example.org/page"
    assert [caller[f"{who}__link"].invoke(uri=web)[0].uri for who in "ab"] == [web, web]


@pytest.mark.parametrize("protocol", ["auto", "legacy"])
def test_a_subscription_hears_of_its_own_servers_resource(served, twins, protocol):
    caller, heard = served.start(twins).caller(protocol=protocol), []
    caller.subscribe("mcpbridge://b/notes://index", heard.append)
    caller["b__touch"].invoke()
    assert eventually(lambda: heard)
    assert set(heard) == {"mcpbridge://b/notes://index"}
