import pytest

from mcpbridge import OpenAPIToolset
from tests.cli.conftest import command  # noqa: F401
from tests.support.apis import Recorder, described, one


@pytest.fixture
def api():
    with Recorder() as server:
        yield server


@pytest.fixture
def elsewhere():
    """Another origin."""
    with Recorder() as server:
        yield server


@pytest.fixture
def load():
    """Makes OpenAPIToolsets that are closed afterwards."""
    made = []

    def make(spec, **options):
        made.append(OpenAPIToolset(spec, **options))
        return made[-1]

    yield make
    for toolset in made:
        toolset.close()


@pytest.fixture
def op(api, load):
    """The tool for one operation of `api`. `top` adds to the description, and `options` go to the toolset."""

    def make(method="get", path="/x", top=None, options=None, **operation):
        spec = described(one(method, path, **operation), **(top or {}))
        return load(spec, **{"base_url": api.url, **(options or {})})["op"]

    return make
