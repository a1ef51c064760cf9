import gc
import logging

import pytest

from tests.lifecycle.upstreams import KINDS, Upstream


@pytest.fixture(params=KINDS)
def upstream(request, tmp_path):
    made = Upstream(request.param, tmp_path)
    yield made
    made.end()


@pytest.fixture(autouse=True)
def _nothing_stray(capfd, caplog):
    """A program that sets up no logging would show each of these records on stderr."""
    yield
    gc.collect()
    records = [*caplog.get_records("call"), *caplog.records]
    assert [each.getMessage() for each in records if each.levelno >= logging.WARNING] == []
    assert capfd.readouterr().err == ""
