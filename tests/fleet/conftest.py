import pytest

import callsheet as cs


class Fleet:
    """Engines in the test's process. Each passes its name to steps as `deps`."""

    def __init__(self, db, broker):
        self.db, self.broker = db, broker

    def worker(self, *flows, **options):
        return cs.Engine(self.db, flows=flows, **{"broker": self.broker, "deps": "worker", "grace": 0} | options)

    def executor(self, *flows, name="executor", queues=("q",), **options):
        return self.worker(*flows, deps=name, queues=queues, **options)


@pytest.fixture
def fleet(db, redis_url):
    return Fleet(db, redis_url)


@pytest.fixture
def only_messages(monkeypatch):
    """After its first look at the table, an executor that has room hears of work only through the broker."""
    monkeypatch.setattr("callsheet.runtime.fleet.intake.SWEEP_SECONDS", 1e6)
    monkeypatch.setattr("callsheet.runtime.fleet.worker.REPUBLISH_SECONDS", 0.1)
