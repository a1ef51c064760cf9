import sys
from importlib import import_module

import pytest


@pytest.mark.parametrize(
    ("module", "name", "package", "extra"),
    [
        ("adk", "to_adk", "google", "adk"),
        ("langchain", "to_langchain", "langchain_core", "langchain"),
        ("langchain", "to_langchain_middleware", "langchain_core", "langchain"),
        ("openai_agents", "to_openai_agents", "agents", "openai-agents"),
        ("pydantic_ai", "to_pydantic_ai", "pydantic_ai", "pydantic-ai"),
    ],
)
def test_a_missing_framework_names_its_extra_and_where_this_copy_came_from(monkeypatch, module, name, package, extra):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=rf"mcpbridge\[{extra}\] @ file:///(?!path/to)"):
        getattr(import_module(f"mcpbridge.integrations.{module}"), name)
