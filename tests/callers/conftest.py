import pytest

from mcpbridge import StreamableHttpServerInfo
from tests.support.accounts import Accounts, token_of
from tests.support.teams import team  # noqa: F401


@pytest.fixture
def accounts():
    with Accounts() as server:
        yield server


@pytest.fixture
def per_caller(accounts, connect):
    """Makes toolsets on the accounts server, whose token is a function of the caller."""

    def make(token=token_of, headers=None, **options):
        return connect(StreamableHttpServerInfo(accounts.url, token=token, headers=headers), **options)

    return make
