import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

from mcpbridge import (
    Prompt,
    Resource,
    SearchableToolset,
    Secret,
    SerializationError,
    Timeout,
    Tool,
    ToolInvoker,
    Toolset,
    deserialize_tools_or_toolset_inplace,
    from_dict,
    generate_qualified_class_name,
    serialize_tools_or_toolset,
    tool,
)
from tests.support.calls import returning
from tests.support.processes import ROOT, run

HERE = {"allowed_modules": [__name__]}


def text(value: str = "") -> str:
    return str(value)


@tool(outputs_to_string={"handler": text}, outputs_to_state={"all": {}}, annotations={"readOnlyHint": True})
def double(n: int) -> int:
    return n * 2


class Lazy(Toolset):
    def __init__(self, name="a", token=None):
        self.name, self.token = name, token

    def warm_up(self):
        self.tools = [returning(1, self.name)]


class Connected(Toolset):
    def warm_up(self):
        self.add(returning(1))


class Folder(Toolset):
    def __init__(self, path: Path, suffixes: tuple[str, ...] = (), read=text, limit: int = None):  # noqa: RUF013
        self.path, self.suffixes, self.read, self.limit = path, suffixes, read, limit

    def warm_up(self):
        self.tools = [returning(1, self.path.name)]


class OwnFormat(Toolset):
    @classmethod
    def from_dict(cls, data):
        deserialize_tools_or_toolset_inplace(data["data"])
        return cls(data["data"]["tools"])


class Constant(Tool):
    def __init__(self, value):
        self.value = value
        super().__init__("constant", "", {}, lambda: value)


def again(original):
    return from_dict(json.loads(json.dumps(original.to_dict())), **HERE)


def test_a_tool_is_saved_under_its_short_name_with_import_paths():
    saved = double.to_dict()
    assert (saved["type"], saved["version"], saved["data"]["function"]) == ("mcpbridge.Tool", 1, f"{__name__}.double")
    assert again(double) == double and again(double).function is double.function
    assert generate_qualified_class_name(Lazy) == f"{__name__}.Lazy"
    with pytest.raises(SerializationError, match="lambda"):
        returning(1).to_dict()


def test_saved_data_loads_in_a_new_process_without_the_sdk():
    dedent = Tool("dedent", "", {}, __import__("textwrap").dedent)
    saved = ToolInvoker(SearchableToolset([dedent], pinned="*"), middlewares=[Timeout()]).to_dict()
    code = (
        "import json, sys, mcpbridge; it = mcpbridge.from_dict(json.load(sys.stdin), allowed_modules=['textwrap']);"
        "print(it.tools['dedent'].invoke(text=' a'), 'mcp' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], input=json.dumps(saved), text=True) == "a False\n"


def test_subclasses_keep_what_they_were_built_from_and_not_what_they_loaded():
    with Lazy("b", Secret.from_env_var("X")) as lazy, Connected([double]) as connected:
        assert (again(lazy)[0].name, again(lazy).token) == ("b", lazy.token)
        assert list(again(connected)) == [double]
        assert [type(each) for each in again(lazy + double).members] == [Lazy, Tool]
    assert again(Constant(4)).invoke() == 4
    with pytest.raises(SerializationError, match="from_env_var"):
        Lazy(token="literal").to_dict()


def test_a_subclasss_arguments_come_back_as_the_types_that_they_were():
    restored = again(Folder(Path("a/b"), (".md",)))
    assert (restored.path, restored.suffixes, restored.read, restored.limit) == (Path("a/b"), (".md",), text, None)


def test_every_kind_of_member_comes_back_in_a_new_process():
    members = [double, Constant(4), Lazy("b"), OwnFormat([Resource("a://b", text), Prompt(text)])]
    saved = json.dumps(Toolset(members).to_dict())
    code = (
        f"import json, sys, mcpbridge; it = mcpbridge.from_dict(json.load(sys.stdin), **{HERE});"
        "print(it['double'].invoke(n=2), it['constant'].invoke(), it['b'].invoke(), len(it.resources + it.prompts));"
        "print(json.dumps(it.to_dict()))"
    )
    assert run(sys.executable, "-c", code, input=saved, cwd=ROOT).stdout == f"4 4 1 2\n{saved}\n"


def test_the_allow_list_reaches_nested_loads_and_overriding_subclasses():
    data = {"tools": serialize_tools_or_toolset([OwnFormat([double])])}
    with pytest.raises(SerializationError, match="allowed_modules="):
        deserialize_tools_or_toolset_inplace(data)
    deserialize_tools_or_toolset_inplace(data, **HERE)
    assert list(data["tools"][0]) == [double]


@pytest.mark.parametrize("path", ["os.getcwd", f"{__name__}.json.dumps", "mcpbridge.Toolset", f"{__name__}x.f"])
def test_code_outside_the_allowed_modules_is_refused(path):
    saved = double.to_dict()
    saved["data"]["function"] = path
    with pytest.raises(SerializationError):
        from_dict(saved, **HERE)


@pytest.mark.parametrize("change", [{"version": 2}, {"extra": 1}, {"data": {"tools": [], "extra": 1}}])
def test_a_newer_version_or_an_unknown_key_is_refused(change):
    with pytest.raises(SerializationError, match=r"Upgrade|extra"):
        from_dict({**Toolset().to_dict(), **change})


def places(node):
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(value, dict | list):
            yield from places(value)


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.randoms(use_true_random=True), st.sampled_from([None, 0, -1, True, "", "a.b", [], [1], {}, {"type": 1}]))
def test_a_damaged_descriptor_loads_stably_or_gives_our_error(generator, junk):
    whole = ToolInvoker(SearchableToolset([double, Resource("a://b", text), Prompt(text)]), middlewares=[Timeout()])
    saved = whole.to_dict()
    node, key = generator.choice(list(places(saved)))
    node[key] = junk
    try:
        loaded = from_dict(saved, **HERE)
    except SerializationError:
        return
    assert again(loaded).to_dict() == loaded.to_dict()


@pytest.mark.parametrize(("function", "named"), [(partial(text), "The partial cannot"), (Lazy().close, "The method ")])
def test_a_callable_without_an_import_path_is_named(function, named):
    with pytest.raises(SerializationError, match=named):
        Tool("t", "", {}, function).to_dict()
