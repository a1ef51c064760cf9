"""`task` on a tool, and `tasks` on a server or in a config."""

import json

import pytest

from mcpbridge import (
    ComponentTool,
    ConfigError,
    Pipeline,
    PipelineTool,
    Tool,
    ToolServer,
    component,
    load_toolset,
    open_gateway,
    tool,
)
from mcpbridge.config.reader import read_config
from tests.support.long_calls import MemoryWire
from tests.support.processes import ROOT


def double(number: int) -> int:
    return number * 2


@component
class Doubler:
    @component.output_types(number=int)
    def run(self, number: int):
        return {"number": number * 2}


def pipeline_tool(**options):
    pipeline = Pipeline()
    pipeline.add_component("doubler", Doubler())
    return PipelineTool(pipeline, name="twice", description="Doubles.", **options)


MAKERS = {
    "function": lambda **options: tool(double, **options),
    "component": lambda **options: ComponentTool(Doubler(), **options),
    "pipeline": pipeline_tool,
}


@pytest.mark.parametrize("task", [True, "required"])
@pytest.mark.parametrize("kind", MAKERS)
def test_every_kind_of_tool_keeps_the_option_when_saved_and_is_still_invoked_directly(kind, task):
    made = MAKERS[kind](task=task)
    loaded = type(made).from_dict(json.loads(json.dumps(made.to_dict())), allowed_modules=[__name__])
    assert loaded.task == task
    assert loaded.invoke(number=2) in (4, {"number": 4})


@pytest.mark.parametrize("kind", MAKERS)
def test_a_tool_without_it_is_saved_as_before(kind):
    assert "task" not in MAKERS[kind]().to_dict()["data"]


@pytest.mark.parametrize("task", ["optional", 1, None])
def test_any_other_value_is_refused(task):
    with pytest.raises(ValueError, match='task must be True, False or "required"'):
        Tool("double", "", {}, double, task=task)


@pytest.mark.parametrize(
    ("tasks", "error"),
    [
        (45, "tasks must be a mapping"),
        ({"detach_afer": 45}, "tasks.detach_afer is not a known key.*detach_after"),
        ({"detach_after": 0}, "tasks.detach_after must be a positive number of seconds"),
        ({"detach_after": True}, "tasks.detach_after must be a positive number of seconds"),
        ({"detach_after": "45s"}, "tasks.detach_after must be a positive number of seconds"),
        ({"max_running": 1.5}, "tasks.max_running must be a positive whole number"),
        ({"max_kept_bytes": 10}, "must not be more than tasks.max_kept_bytes"),
    ],
)
def test_a_mistake_is_named_alike_in_python_and_in_a_config(tasks, error, tmp_path):
    with pytest.raises(ConfigError, match=error):
        ToolServer([], tasks=tasks)
    path = tmp_path / "gateway.json"
    path.write_text(json.dumps({"local": ["tools.py"], "tasks": tasks}))
    with pytest.raises(ConfigError, match=error):
        read_config(path)


def test_numbers_and_flags_may_stand_in_quotes(tmp_path):
    path = tmp_path / "gateway.yaml"
    path.write_text('mcpServers: {}\ntasks: {detach_after: "45", max_running: "7", enforce_required: "true"}')
    options = ToolServer([], tasks=open_gateway(path).tasks).tasks
    assert (options.detach_after, options.max_running, options.enforce_required) == (45, 7, True)


def test_a_gateway_hands_the_section_to_its_server(tmp_path):
    path = tmp_path / "gateway.yaml"
    path.write_text("mcpServers: {one: {url: 'http://127.0.0.1:1/mcp'}}\ntasks: {detach_after: 45}\n")
    assert open_gateway(path).tasks == {"detach_after": 45}


@pytest.mark.parametrize("load", [load_toolset, lambda path: open_gateway(path).tools], ids=["toolset", "gateway"])
@pytest.mark.parametrize(("given", "warnings"), [(None, 1), ({"detach_after": 30}, 0)])
def test_a_server_that_was_not_given_the_section_says_so(load, given, warnings, tmp_path, caplog):
    path = tmp_path / "gateway.json"
    path.write_text(json.dumps({"mcpServers": {}, "tasks": {"detach_after": 45}}))
    with MemoryWire(ToolServer(load(path), tasks=given)) as wire:
        assert ("wait_for_task" in wire.tools()) == (given is not None)
    assert caplog.text.count("the section tasks is not applied") == warnings


@pytest.mark.parametrize(
    ("tasks", "is_ours"), [({"version": "2.0.0", "tasks": []}, False), ({"detach_after": 9}, True)]
)
def test_an_editors_own_tasks_are_left_alone(tasks, is_ours, tmp_path):
    path = tmp_path / ".vscode" / "mcp.json"
    path.parent.mkdir()
    path.write_text(json.dumps({"servers": {"one": {"command": "x"}}, "tasks": tasks}))
    assert read_config(path).tasks == (tasks if is_ours else None)


def test_a_stored_config_opens_whole():
    options = ToolServer([], tasks=read_config(ROOT / "tests" / "samples" / "v1.tasks.yaml").tasks).tasks
    assert (options.detach_after, options.enforce_required) == (45, True)
    assert (options.max_running, options.max_running_per_caller) == (200, 20)
    assert (options.max_seconds, options.keep_seconds) == (7200, 600)
    assert (options.max_result_bytes, options.max_kept_bytes) == (1_000_000, 50_000_000)
