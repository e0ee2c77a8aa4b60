"""Runs that were deleted or damaged behind a worker's back."""

import asyncio
from contextlib import closing

import pytest

import callsheet as cs
from callsheet.store.connect import connect
from callsheet.store.runs import RunStore
from tests.support.flows import Gate, call, flow, safe, scripted


@pytest.mark.parametrize("moment", ["waiting", "running"])
async def test_a_run_that_is_deleted_just_before_a_commit_stays_deleted(db, monkeypatch, moment):
    loop, write, gate, pay = asyncio.get_running_loop(), RunStore.write_if_unchanged, Gate(), scripted("pay")
    first, deleted = {"wait": "go"} if moment == "waiting" else call(safe("hold", gate)), asyncio.Event()

    async def delete():
        await client.run("r").cancel()
        await client.delete("r")
        deleted.set()

    def delete_first(store, rows):
        monkeypatch.undo()
        asyncio.run_coroutine_threadsafe(delete(), loop).result(30)
        write(store, rows)

    async with cs.Engine(db, worker=False) as client:
        async with cs.Engine(db) as engine:
            run = await engine.start(flow("${b}", a=first, b=call(pay, "${a}")), id="r")
            await (run.wait() if moment == "waiting" else gate.reached())
            monkeypatch.setattr(RunStore, "write_if_unchanged", delete_first)
            if moment == "waiting":
                with pytest.raises(cs.NotFound):
                    await run.signal("go", 1)
            gate.open()
            await deleted.wait()
        assert not pay.calls and not await client.runs()


async def test_a_run_that_cannot_be_decided_is_parked_and_its_caller_told(db):
    waiting = flow("${w}", w={"wait": "go"})
    async with cs.Engine(db) as engine:
        damaged, sound = await engine.start_many(waiting, {"damaged": None, "sound": None})
        with closing(connect(db)) as other:
            other.query("update tasks set path = 'nope' where run = 'damaged' and path = 'w'")
        signals = asyncio.gather(damaged.signal("go", 1), sound.signal("go", 2), return_exceptions=True)
        refusal, _ = await asyncio.wait_for(signals, 20)
        assert isinstance(refusal, cs.Refused) and "is parked" in str(refusal)
        assert await sound.result() == 2
