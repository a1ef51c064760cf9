import sys
from importlib import import_module
from pathlib import Path

import pytest

from tests.docs.pages import follow, name_of, pages_that_need
from tests.frameworks import drivers
from tests.promises.surface import describe
from tests.support.processes import ROOT, run

EXAMPLES = ROOT / "examples" / "frameworks"


@pytest.mark.parametrize("name", ["langchain_agent", "pydantic_ai_agent", "openai_agents_agent"])
def test_an_example_with_a_scripted_model(name, tmp_path):
    done = run(sys.executable, EXAMPLES / f"{name}.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "quotes" in done.stdout and ".md:" in done.stdout


@pytest.mark.parametrize("name", ["adk_agent", "gemini_loop"])
def test_an_example_that_asks_gemini(name, tmp_path):
    seen = drivers.Run()
    with drivers.gemini_server([[("quote", {"query": "lock file", "limit": 1})]], seen) as url:
        environment = {"GEMINI_API_KEY": "none", "GOOGLE_GEMINI_BASE_URL": url, "GOOGLE_GENAI_USE_VERTEXAI": "false"}
        done = run(sys.executable, EXAMPLES / f"{name}.py", cwd=tmp_path, env=environment)
    assert done.returncode == 0, done.stderr
    assert "Done." in done.stdout and ".md" in seen.results[0].text and not seen.results[0].is_error


@pytest.mark.parametrize("page", pages_that_need("frameworks"), ids=name_of)
def test_a_page_does_what_it_says(page, tmp_path):
    done = follow(page, tmp_path)
    assert done.returncode == 0, done.stderr


def test_nothing_that_was_promised_has_gone_and_nothing_is_public_by_accident():
    current = []
    for name in ("adk", "langchain", "openai_agents", "pydantic_ai"):
        module = import_module(f"mcpbridge.integrations.{name}")
        for each in module.__all__:
            assert getattr(module, each).__doc__
            current += describe(f"integrations.{name}.{each}", getattr(module, each))
    assert current == Path(__file__).with_name("public_api.txt").read_text().splitlines()
