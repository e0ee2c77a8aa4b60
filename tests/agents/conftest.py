from contextlib import asynccontextmanager

import pytest

import callsheet as cs
from tests.support.model_server import ModelServer


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def config(model):
    return cs.Config.parse({"models": {"default": model.model_config()}})


@pytest.fixture
def running(db, config):
    """Starts the run `r` on a new engine. A second use is a restart, which takes the same run up."""

    @asynccontextmanager
    async def running(flow, input=None):
        async with cs.Engine(db, flows=[flow], config=config) as engine:
            yield await engine.start(flow, input, id="r")

    return running


@pytest.fixture
def finish(running):
    async def finish(flow, input=None):
        async with running(flow, input) as run:
            return await run.settled()

    return finish
