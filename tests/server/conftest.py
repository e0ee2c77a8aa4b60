import pytest

from tests.server.rig import served


@pytest.fixture
async def server(sqlite_url):
    async with served(sqlite_url) as server:
        yield server


@pytest.fixture
async def any_server(db):
    """For what depends on the database."""
    async with served(db) as server:
        yield server
