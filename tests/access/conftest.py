import pytest

from tests.support.gateways import served  # noqa: F401


@pytest.fixture(autouse=True)
def _quick_polls(monkeypatch):
    monkeypatch.setattr("mcpbridge.gateway.watch.POLL_SECONDS", 0.02)
