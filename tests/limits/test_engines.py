"""Whole engines, with their threads, connections and hints."""

import asyncio
from contextlib import AsyncExitStack
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field

import callsheet as cs
from callsheet.errors import NotFound
from callsheet.store.limits import GateStore
from tests.support.flows import call, flow, safe


async def test_ten_workers_never_exceed_their_shared_limits(db):
    running, seen = set(), []

    async def occupy(value):
        running.add(value)
        seen.append(len(running))
        await asyncio.sleep(0.02)
        running.remove(value)

    step = safe("occupy", then=occupy)
    each = {"map": "${input.items}", "do": call(step, "${item}", resource="api")}
    limited = flow(each=each, top={"input": {"items": "list[int]"}})
    config = cs.Config.parse({"resources": {"api": {"concurrency": 3, "rate": "100/s"}}})
    async with AsyncExitStack() as stack:
        engines = [await stack.enter_async_context(cs.Engine(db, flows=[limited], config=config)) for _ in range(10)]
        starts = (e.start(limited, {"items": list(range(6 * n, 6 * n + 6))}) for n, e in enumerate(engines))
        runs = await asyncio.gather(*starts)
        await asyncio.gather(*(run.result() for run in runs))
        began = sorted([e.time for run in runs for e in await run.events() if e.type == "start" and e.kind == "call"])
        assert (await engines[0].breakers())[1].slots_used == 0
    assert len(seen) == 60 and max(seen) <= 3
    assert began[-1] - began[0] >= 0.57


@pytest.mark.parametrize("resource", ["api", None])
async def test_a_reset_from_another_process_releases_the_runs_and_records_who(db, resource):
    step = safe("flaky", cs.Transient("down"))
    flaky = flow("${a}", a=call(step, 7, resource="api"))
    manual = {"resources": {"api": {"breaker": {"reset": "manual", "min_calls": 1}}}}
    config = cs.Config.parse(manual if resource else {"breaker": {"min_calls": 1}})
    async with cs.Engine(db, flows=[flaky], config=config) as worker, cs.Engine(db, worker=False) as client:
        run = await worker.start(flaky)
        assert [wait.reason for wait in (await run.settled()).waiting] == ["breaker"]
        (view,) = [view for view in await client.breakers() if view.resource == resource]
        assert (view.state, view.held_runs) == ("stopped", 1)
        assert await client.reset_breaker(resource, user="ana") == 1
        assert await run.result() == 7
        assert await client.reset_breaker(resource, user="bo") == 0
        (view,) = [view for view in await client.breakers() if view.resource == resource]
        assert (view.state, view.held_runs, view.last_reset.user) == ("closed", 0, "ana")


async def test_a_misspelt_resource_is_refused(sqlite_url):
    async with cs.Engine(sqlite_url, config=cs.Config.parse({"resources": {"billing": {}}})) as engine:
        with pytest.raises(NotFound, match="Did you mean 'billing'"):
            await engine.reset_breaker("biling")


class Ticket(BaseModel):
    ref: UUID = Field(default_factory=uuid4)


@pytest.mark.parametrize("given", [{}, {"ref": str(uuid4())}])
async def test_a_step_whose_types_may_make_something_up_takes_one_turn_of_a_rate(sqlite_url, given):
    @cs.step(idempotent=True)
    def file(value: Ticket) -> int:
        return cs.context().attempt

    limited = flow("${a}", a=call(file, given, resource="api"))
    config = cs.Config.parse({"resources": {"api": {"rate": "1/h"}}})
    async with cs.Engine(sqlite_url, flows=[limited], config=config) as engine:
        assert await (await engine.start(limited)).result() == 1
        (row,) = (await engine.runtime.transact(lambda db: GateStore(db).all(), write=False)).values()
    assert round((row.next_start - row.written) / 3600) == 1
