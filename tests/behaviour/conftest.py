import pytest

import callsheet as cs
from tests.support.flows import Clock, assert_log_gives_snapshot
from tests.support.processes import Workers


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def engine(db, clock):
    """A worker. Whatever a test does with it, each run's log must fold to its snapshot."""
    async with cs.Engine(db, clock=clock, grace=0) as engine:
        yield engine
    async with cs.Engine(db, worker=False) as reader:
        for summary in await reader.runs():
            await assert_log_gives_snapshot(reader.run(summary.id))


@pytest.fixture
def workers(db, tmp_path):
    workers = Workers(db, tmp_path)
    yield workers
    workers.close()
