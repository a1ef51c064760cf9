from contextlib import ExitStack

import pytest

from mcpbridge import MCPToolset
from tests.support.scripted_tasks import ScriptedTasks


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def scripted(stack):
    return lambda *arguments, **options: stack.enter_context(ScriptedTasks(*arguments, **options))


@pytest.fixture
def toolset(stack):
    return lambda server, **options: stack.enter_context(MCPToolset(getattr(server, "url", server), **options))
