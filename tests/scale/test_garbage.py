import gc
import os
import sys
from contextlib import ExitStack

import pytest

import callsheet as cs
from callsheet.process import giving_way


@pytest.fixture(autouse=True)
def restored():
    before, interval = gc.get_threshold(), sys.getswitchinterval()
    yield
    sys.setswitchinterval(interval)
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


@pytest.fixture
def our_process(monkeypatch):
    monkeypatch.setattr(giving_way.switching, "is_allowed", True)


def settings():
    return gc.get_threshold(), sys.getswitchinterval()


async def test_a_long_read_that_outlasts_a_worker_leaves_nothing_changed(sqlite_url, our_process):
    gc.set_threshold(700, 10, 10)
    before = settings()
    with ExitStack() as reading:
        async with cs.Engine(sqlite_url):
            reading.enter_context(giving_way.long_read())
        assert gc.get_threshold() == (700, 10, 1000) and sys.getswitchinterval() < before[1]
    assert settings() == before


def test_a_long_read_leaves_the_applications_own_settings():
    gc.set_threshold(900, 9, 9)
    before = settings()
    with giving_way.long_read():
        assert settings() == before
    assert settings() == before


@pytest.mark.parametrize("others", ["idle", "busy", "reading"])
def test_a_long_read_stands_aside_while_the_gil_is_wanted_but_goes_on(monkeypatch, others):
    now, step, steps = [0.0], 0.0001, 20_000
    monkeypatch.setattr(giving_way, "perf_counter", lambda: now[0])
    monkeypatch.setattr(giving_way, "sleep", lambda time: now.append(now.pop() + time + 0.005 * (others == "busy")))
    with giving_way.short_read() if others == "reading" else ExitStack(), giving_way.long_read():
        for _ in giving_way.paced(range(steps)):
            now[0] += step
    assert now[0] / (step * steps) == pytest.approx(1 if others == "idle" else 4, abs=0.05)
    ended = now[0] = now[0] + 1
    giving_way.give_way()
    assert now[0] == ended


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork()")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_a_long_read_has_the_usual_settings(our_process):
    gc.set_threshold(700, 10, 10)
    before = settings()
    with giving_way.long_read():
        if not (child := os.fork()):
            os._exit(settings() != before)
    assert os.waitpid(child, 0)[1] == 0
