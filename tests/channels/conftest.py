import pytest

from tests.channels.platforms import InHouse
from tests.support.flows import Clock


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(autouse=True)
def prompt_hints(monkeypatch):
    monkeypatch.setattr("callsheet.channels.outbox.HINT_SECONDS", 0.005)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def in_house():
    with InHouse() as server:
        yield server
