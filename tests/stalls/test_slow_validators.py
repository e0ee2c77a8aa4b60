"""A sub-flow's validators are the user's code, and hold up only that sub-flow."""

import asyncio
import sys
import threading
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field

import callsheet as cs
from callsheet.flow.define import define
from tests.support.flows import assert_log_gives_snapshot, ended, states


class Slow:
    """Flows whose sub-flow tidies a name, and waits until `opened` if the name is "slow"."""

    def __init__(self):
        self.entered, self.opened, self.greeted = threading.Event(), threading.Event(), []

        def tidy(name):
            if name == "slow":
                self.entered.set()
                self.opened.wait()
            if name == "exit":
                sys.exit(3)
            if not name:
                raise ValueError("no name")
            return name.upper()

        @cs.step
        def greet(name: str) -> str:
            self.greeted.append(name)
            return name

        @cs.step(idempotent=True)
        def fetch(name: str) -> str:
            return name

        @cs.flow
        def inner(name: Annotated[str, AfterValidator(tidy)]) -> str:
            return greet(name)

        @cs.flow
        def outer(name: str) -> str:
            return inner(name)

        @cs.flow
        def queued(name: str) -> str:
            return inner(fetch.options(queue="q")(name))

        self.inner, self.outer, self.queued = inner, outer, queued

    async def start(self, engine):
        run = await engine.start(self.outer, {"name": "slow"}, id="slow")
        assert await asyncio.to_thread(self.entered.wait, 30)
        return run


@pytest.fixture
def slow():
    slow = Slow()
    yield slow
    slow.opened.set()


def soon(run):
    return asyncio.wait_for(run.result(), 30)


async def test_other_runs_go_on(db, slow):
    async with cs.Engine(db, flows=[slow.outer]) as engine:
        run = await asyncio.wait_for(slow.start(engine), 30)
        assert await soon(await engine.start(slow.outer, {"name": "ann"})) == "ANN"
        assert states(view := await run.show())["inner"] == "READY" and view.status == "Validating the input of inner."
        slow.opened.set()
        assert await soon(run) == "SLOW"
        await assert_log_gives_snapshot(run)


async def test_the_next_worker_asks_again(db, slow):
    async with cs.Engine(db) as engine:
        await slow.start(engine)
    slow.opened.set()
    async with cs.Engine(db, flows=[slow.outer]) as engine:
        assert await soon(engine.run("slow")) == "SLOW"
    assert slow.greeted == ["SLOW"]


def without_the_sub_flow():
    @cs.flow
    def outer(name: str) -> str:
        return name

    return outer


def with_another_input():
    @cs.flow
    def inner(name: str, title: str) -> str:
        return name

    @cs.flow
    def outer(name: str) -> str:
        return inner(name, "Dr")

    return outer


@pytest.mark.parametrize(
    ("newer", "reason"), [(without_the_sub_flow, "missing_step"), (with_another_input, "changed_step")]
)
async def test_a_sub_flow_waits_for_a_worker_that_has_it(sqlite_url, slow, newer, reason):
    async with cs.Engine(sqlite_url, worker=False) as client:
        await client.start(slow.outer, {"name": "ann"}, id="r")
    async with cs.Engine(sqlite_url, flows=[newer()]) as engine:
        run = engine.run("r")
        assert [(wait.task, wait.reason) for wait in (await run.settled()).waiting] == [("inner", reason)]
        await run.resolve("inner", "retry")
        assert [(wait.task, wait.reason) for wait in (await run.settled()).waiting] == [("inner", reason)]
        engine.add(slow.outer)
        assert await soon(run) == "ANN"


async def test_a_newer_version_validates_for_an_older_run(sqlite_url, slow):
    @cs.flow
    def outer(name: str) -> list[str]:
        return [slow.inner(name)]

    async with cs.Engine(sqlite_url, worker=False) as client:
        await client.start(slow.outer, {"name": "ann"}, id="r")
    async with cs.Engine(sqlite_url, flows=[outer]) as engine:
        assert await soon(engine.run("r")) == "ANN"


async def test_a_published_flow_borrows_the_validators_of_those_that_it_calls(sqlite_url, slow):
    async with cs.Engine(sqlite_url, flows=[slow.outer]) as engine:
        source = "flow: top\nnodes:\n  a: {flow: outer, with: {name: ann}}\noutput: ${a}"
        await engine.publications.publish(source)
        assert await soon(await engine.start(engine.publications.named("top"))) == "ANN"


async def test_a_process_without_the_code_leaves_validators_and_factories_to_a_worker(db, slow):
    class Ticket(BaseModel):
        ref: str = Field(default_factory=lambda: "made")

    @cs.flow
    def file(ticket: Ticket) -> str:
        return ticket.ref

    nodes = {
        "go": {"wait": "go"},
        "a": {"flow": "inner", "with": {"name": "${go}"}},
        "b": {"flow": "file", "with": {"ticket": {}}, "after": ["go"]},
    }
    document = {"flow": "waits", "nodes": nodes, "output": ["${a}", "${b}"]}
    waits = define(document, steps={}, flows={"inner": slow.inner, "file": file})
    async with cs.Engine(db, worker=False) as client:
        await client.start(waits, id="r")
    async with cs.Engine(db, worker=False) as client:
        await client.run("r").signal("go", "ann")
    async with cs.Engine(db, flows=[waits]) as engine:
        assert await soon(engine.run("r")) == ["ANN", "made"]


async def test_a_client_leaves_the_validators_to_a_worker(sqlite_url, slow):
    async with cs.Engine(sqlite_url, worker=False) as client:
        await client.start(slow.outer, {"name": "ann"}, id="r")
    async with cs.Engine(sqlite_url, flows=[slow.outer]) as engine:
        assert await soon(engine.run("r")) == "ANN"


async def test_so_does_an_executor(sqlite_url, redis_url, slow):
    options = {"flows": [slow.queued], "broker": redis_url}
    async with cs.Engine(sqlite_url, **options) as engine, cs.Engine(sqlite_url, queues=["q"], **options):
        assert await soon(await engine.start(slow.queued, {"name": "ann"})) == "ANN"


async def test_a_cancel_does_not_wait_and_a_retry_begins_once(sqlite_url, slow):
    async with cs.Engine(sqlite_url) as engine:
        run = await slow.start(engine)
        await run.cancel()
        assert (await ended(run)).state == "CANCELLED"
        await run.retry()
        slow.opened.set()
        assert await soon(run) == "SLOW"
    assert slow.greeted == ["SLOW"]


async def test_a_paused_run_goes_on_when_it_is_resumed(sqlite_url, slow):
    async with cs.Engine(sqlite_url) as engine:
        run = await slow.start(engine)
        await run.pause()
        slow.opened.set()
        await soon(await engine.start(slow.outer, {"name": "ann"}))
        assert slow.greeted == ["ANN"]
        await run.resume()
        assert await soon(run) == "SLOW"


@pytest.mark.parametrize(("name", "words"), [("", "no name"), ("exit", "SystemExit")])
async def test_a_validator_that_raises_fails_the_sub_flow(sqlite_url, slow, name, words):
    async with cs.Engine(sqlite_url) as engine:
        with pytest.raises(cs.RunFailed, match=words):
            await soon(await engine.start(slow.outer, {"name": name}))
    assert slow.greeted == []
