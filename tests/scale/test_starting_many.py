import asyncio

import pytest

import callsheet as cs
from tests.support.flows import call, flow, safe

ECHO = flow("${a}", a=call(safe("echo"), "${input}"))


async def ids(engine):
    return {run.id for run in await engine.runs(limit=5000)}


@pytest.mark.parametrize("apart", [False, True])
async def test_of_two_batches_that_clash_one_starts_whole_and_the_other_not_at_all(db, apart):
    async with cs.Engine(db, worker=False) as one, cs.Engine(db, worker=False) as other:
        for turn in range(10):
            batches = [{f"{turn}-{name}": who for name in (f"a{who}", "shared", f"z{who}")} for who in (0, 1)]
            before = await ids(one)
            answers = await asyncio.gather(
                one.start_many(ECHO, batches[0]),
                (other if apart else one).start_many(ECHO, batches[1]),
                return_exceptions=True,
            )
            (winner,) = (who for who in (0, 1) if isinstance(answers[who], list))
            assert f"'{turn}-shared' already exists with another input" in str(answers[1 - winner])
            assert await ids(one) - before == batches[winner].keys()


async def test_a_clash_refuses_more_starts_than_fit_a_usual_commit_and_no_other_request(db):
    many = {f"r{n:04}": n for n in range(1500)}
    async with cs.Engine(db, worker=False) as engine:
        single, refusal, bystander = await asyncio.gather(
            engine.start(ECHO, "first", id="r1499"),
            engine.start_many(ECHO, many),
            engine.start(ECHO, "beside", id="r0000"),
            return_exceptions=True,
        )
        assert isinstance(refusal, cs.Refused)
        assert await ids(engine) == {single.id, bystander.id}


async def test_repeating_a_batch_starts_only_what_is_missing(db):
    async with cs.Engine(db) as engine:
        assert await engine.start_many(ECHO, {}) == []
        await (await engine.start(ECHO, 1, id="a")).result()
        runs = await engine.start_many(ECHO, {"a": 1, "b": 2})
        assert [await run.result() for run in runs] == [1, 2]


async def test_a_worker_leaves_in_the_database_what_it_has_no_room_for(sqlite_url, monkeypatch):
    monkeypatch.setattr("callsheet.runtime.scheduling.run_cache.MOST_OWNED", 5)
    held = []

    def count(value):
        held.append(len(engine.runtime.scheduler.runs.owned))
        return value

    async with cs.Engine(sqlite_url) as engine:
        counting = flow("${a}", a=call(safe("count", then=count), "${input}"))
        runs = await engine.start_many(counting, {f"r{n}": n for n in range(30)})
        assert [await run.result() for run in runs] == list(range(30))
    assert max(held) <= 10
