import os

import pytest

from tests.telemetry.receiver import Receiver


@pytest.fixture(autouse=True)
def no_ambient_exporter(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server
