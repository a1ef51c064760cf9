import pytest

from tests.support.gateways import served  # noqa: F401


@pytest.fixture
def impatient(monkeypatch):
    """Listings wait only briefly for a slow server."""
    monkeypatch.setattr("mcpbridge.gateway.routing.supervisor.PATIENCE_SECONDS", 0.3)
