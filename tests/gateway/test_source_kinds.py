"""A new kind of source takes one function and one line of the table."""

import pytest

from mcpbridge import Toolset, diagnose, load_toolset, tool
from mcpbridge.gateway.recipes import Recipe
from mcpbridge.gateway.source_kinds import SOURCE_KINDS
from tests.support.processes import eventually
from tests.support.wire import text


@pytest.fixture
def built(monkeypatch):
    built = []

    def constant_recipes(config, lock, options):
        def recipe(name, value):
            def build():
                built.append(name)
                return Toolset([tool(name=name)(lambda: value)])

            return Recipe(name, value, build)

        return [recipe(name, value) for name, value in config.other_sections.get("constants", {}).items()]

    monkeypatch.setitem(SOURCE_KINDS, "constants", constant_recipes)
    return built


def test_it_is_loaded_as_a_toolset(built, tmp_path):
    (path := tmp_path / "c.yaml").write_text("constants: {city: Oslo}")
    with load_toolset(path) as tools:
        assert tools["city"].invoke() == "Oslo"


def test_it_is_served_and_only_what_changed_is_built_again(built, served):
    served.start({}, watch=True, constants={"city": "Oslo", "river": "Loire"})
    served.write({}, constants={"city": "Lyon", "river": "Loire"})
    assert eventually(lambda: text(served.call("city")) == "Lyon")
    assert built == ["city", "river", "city"]


def test_doctor_examines_it(built, tmp_path):
    (path := tmp_path / "c.yaml").write_text("constants: {city: Oslo}")
    assert [(report.name, report.status, report.tools) for report in diagnose(path).servers] == [("city", "ok", 1)]
