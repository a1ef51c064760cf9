"""A config names anyone's middleware, and ours through one table."""

import json
import os
import sys
from dataclasses import dataclass

import jsonschema
import pytest

from mcpbridge import (
    ConfigError,
    ScopedMiddleware,
    SerializationError,
    ToolCall,
    ToolInvoker,
    diagnose,
    from_dict,
    load_toolset,
    open_gateway,
)
from mcpbridge.config.middleware import BuiltIn, options_model
from mcpbridge.config.models import json_schema
from mcpbridge.config.reader import read_config
from mcpbridge.core.runtime.concurrency import run_blocking
from mcpbridge.core.schema.sections import validated
from mcpbridge.gateway.middleware import build_middlewares

SECRET = "hunter2-marker"
GUARDS = """
from dataclasses import dataclass, replace
from mcpbridge import ScopedMiddleware, tool

@tool
def say(text: str) -> str:
    return text

@tool
def other(text: str) -> str:
    return text

def added(call, more):
    return replace(call, arguments={"text": call.arguments["text"] + more})

@dataclass
class Suffix(ScopedMiddleware):
    text: str

    async def handle(self, call, call_next):
        return await call_next(added(call, self.text))

class Counter:
    def __init__(self, start=0, api_key=""):
        if start < 0:
            raise ValueError(f"start must not be negative, with {api_key}")
        self.count, self.api_key = start, api_key

    async def __call__(self, call, call_next):
        self.count += 1
        return await call_next(added(call, str(self.count)))

async def mark(call, call_next, sign="!"):
    return await call_next(added(call, sign))

async def lonely(call): ...

def blocking(call, call_next): ...

class Empty(ScopedMiddleware): ...

class Blocking(ScopedMiddleware):
    def handle(self, call, call_next): ...

counter = Counter(40)
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    (tmp_path / "own_guards.py").write_text(GUARDS)
    (tmp_path / "own_broken.py").write_text("import no_such_package\n")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("GUARD_KEY", SECRET)

    def write(*middleware):
        (tmp_path / "c.json").write_text(json.dumps({"local": "own_guards.py", "middleware": middleware}))
        return tmp_path / "c.json"

    yield write
    sys.modules.pop("own_guards", None)


def test_classes_functions_and_objects_run_in_order(write):
    items = [
        {"use": "own_guards.py:Suffix", "text": "-s", "tools": "say"},
        "timeout",
        {"use": "own_guards:Counter", "start": 6},
        {"use": "own_guards.py:mark"},
        {"use": "own_guards.py:mark", "sign": "${NOT_SET:-?}"},
        {"use": "own_guards.py:counter"},
    ]
    jsonschema.validate({"middleware": items}, json_schema())
    with load_toolset(write(*items)) as tools:
        assert [tools[name].invoke(text="a") for name in ("say", "other")] == ["a-s7!?41", "a8!?42"]


@pytest.mark.parametrize(
    ("item", "told"),
    [
        ({"use": "own_guards.py"}, "use must be package.module:name or file.py:name"),
        ({"use": "Suffix"}, "use must be package.module:name"),
        ({"use": None}, "use is missing"),
        ({"use": "own_gaurds.py:Suffix"}, "There is no file .* Did you mean 'own_guards.py'"),
        ({"use": "own_broken.py:X"}, r"(?s)No module named 'no_such_package'.*own_broken\.py, line 1"),
        ({"use": "own_guards.py:Sufix"}, "nothing named 'Sufix'. Did you mean 'Suffix'"),
        ({"use": "own_guards.py:Suffix"}, "Suffix needs the option 'text'"),
        ({"use": "own_guards.py:Suffix", "txet": SECRET}, "no option 'txet'. Did you mean 'text'"),
        ({"use": "own_guards.py:Suffix", "text": "", "tools": 5}, "tools must be a list"),
        ({"use": "own_guards.py:Suffix", "text": "", "tools": None, "x": None}, "no option 'x'"),
        ({"use": "own_guards.py:mark", "tools": ["say"]}, "no option 'tools'. Its options are: sign"),
        ({"use": "own_guards.py:mark", "sign": "${NOT_SET}"}, "NOT_SET is not set"),
        ({"use": "own_guards.py:Counter", "start": -1, "api_key": SECRET}, "refused its options: .*not be negative"),
        ({"use": "own_guards.py:blocking"}, "blocking is no middleware"),
        ({"use": "own_guards.py:lonely"}, "lonely is no middleware"),
        ({"use": "own_guards.py:say"}, "is no middleware"),
        ({"use": "own_guards.py:Empty"}, "Empty must define `async def handle"),
        ({"use": "own_guards.py:Blocking"}, "Blocking must define `async def handle"),
        ({"timeout": {"seconds": True}}, "seconds must be a number"),
        ({"approval": {"callback": "os.system"}}, "callback is not a known key"),
        ("retry", "retry.tools is missing"),
    ],
)
def test_a_mistake_names_its_cause(write, item, told):
    with pytest.raises(ConfigError, match=r"c\.json: middleware\[1\]") as raised:
        build_middlewares(read_config(write("audit", item)))
    assert raised.match(told) and SECRET not in str(raised.value)


def test_it_is_saved_without_its_secret_and_loaded_only_if_allowed(write):
    toolset = load_toolset(write({"use": "own_guards.py:Counter", "start": 2, "api_key": "${GUARD_KEY}"}))
    saved = json.dumps(toolset.to_dict())
    assert SECRET not in saved + repr(toolset.middlewares)
    with pytest.raises(SerializationError, match="allowed_modules"):
        from_dict(json.loads(saved)["data"]["middlewares"][0])
    with from_dict(json.loads(saved), allowed_modules=["own_guards"]) as loaded:
        assert (loaded["say"].invoke(text="a"), loaded.middlewares[0].middleware.api_key) == ("a3", SECRET)
    with pytest.raises(SerializationError, match="literal credential"):
        load_toolset(write({"use": "own_guards.py:Counter", "api_key": SECRET})).to_dict()


def test_a_reload_keeps_the_state_of_one_that_is_unchanged(write):
    counter = {"use": "own_guards.py:Counter"}
    gateway = open_gateway(write(counter), watch=True)
    invoker = ToolInvoker(gateway.tools, middlewares=gateway.middlewares)

    def after_saving(*middleware):
        write(*middleware)
        assert run_blocking(gateway.reload())
        return invoker.invoke([ToolCall("1", "say", {"text": ""})])[0].text

    with gateway.tools:
        seen = [after_saving(counter), after_saving("timeout", counter), after_saving({**counter, "start": 7})]
    assert seen == ["1", "2", "8"]


def test_doctor_checks_the_globs_of_those_that_have_any(write):
    path = write({"use": "own_guards.py:mark"}, {"use": "own_guards.py:Suffix", "text": "", "tools": ["sya"]})
    assert "middleware[1] has 'sya', which matches no tool" in json.dumps(diagnose(path).to_dict())


def test_a_built_in_ones_options_are_its_own_fields():
    @dataclass
    class Cache(ScopedMiddleware):
        entries: int
        folder: str | os.PathLike[str] | None = None

    built_in = BuiltIn("cache", Cache, "Remembers results.")
    model = options_model(built_in)
    schema = model.model_json_schema()
    assert (list(schema["properties"]), schema["required"]) == (["tools", "entries", "folder"], ["entries"])
    assert (schema["description"], built_in.path_options) == ("Remembers results.", ["folder"])
    with pytest.raises(ConfigError, match="Did you mean 'entries'"):
        validated(model, {"entires": 1}, "cache")
