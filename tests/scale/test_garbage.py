import gc

import pytest

import callsheet as cs


@pytest.fixture(autouse=True)
def restored():
    before = gc.get_threshold()
    yield
    gc.set_threshold(*before)


@pytest.mark.parametrize(
    ("given", "worker", "meanwhile"),
    [
        ((700, 10, 10), True, (700, 10, 100)),
        ((700, 10, 10), False, (700, 10, 10)),
        ((5000, 10, 10), True, (5000, 10, 10)),
    ],
)
async def test_a_worker_spaces_out_full_collections_unless_the_application_has_chosen(
    sqlite_url, given, worker, meanwhile
):
    gc.set_threshold(*given)
    async with cs.Engine(sqlite_url, worker=worker):
        assert gc.get_threshold() == meanwhile
    assert gc.get_threshold() == given


async def test_thresholds_that_are_set_meanwhile_stay(sqlite_url):
    gc.set_threshold(700, 10, 10)
    async with cs.Engine(sqlite_url):
        gc.set_threshold(900, 9, 9)
    assert gc.get_threshold() == (900, 9, 9)
