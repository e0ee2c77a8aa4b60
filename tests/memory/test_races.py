"""A write that rests on a read is kept only if the read still holds."""

import asyncio
from contextlib import AsyncExitStack, suppress

import pytest

import callsheet as cs
from tests.support.flows import Gate, assert_log_gives_snapshot, call, ended, flow, safe, scripted, until, values

SHARED = {"m": "shared"}


def memory():
    return cs.context().memory["m"]


def one_step(step, name="f", **keys):
    return flow("${a}", name=name, a=call(step, "${input}", memory=SHARED, retry={"max": 0}, **keys))


async def count(_):
    counted = await memory().aget("n", 0) + 1
    await memory().aput("n", counted)
    return counted


def reading(read, gate):
    """A script that reads, waits at the gate, and writes."""

    async def attempt(_):
        seen = await read()
        await gate(None)
        await memory().aput("out", repr(seen))
        return repr(seen)

    return attempt


def meeting(parties):
    """Holds each task's first attempt until all have come."""
    barrier = asyncio.Barrier(parties)

    async def meet():
        if cs.context().attempt == 1:
            await barrier.wait()

    return meet


async def results(runs):
    async with asyncio.timeout(60):
        return [await run.result() for run in runs]


@pytest.mark.parametrize("workers", [1, 3])
async def test_a_hot_counter_misses_nothing_and_raises_no_storm(db, workers):
    meet = meeting(200)

    async def count_together(_):
        counted = await count(None)
        await meet()
        return counted

    step = safe("count", then=count_together)
    async with AsyncExitStack() as stack:
        engines = [await stack.enter_async_context(cs.Engine(db)) for _ in range(workers)]
        counting = one_step(step)
        runs = await asyncio.gather(*(engines[n % workers].start(counting) for n in range(200)))
        assert sorted(await results(runs)) == list(range(1, 201))
        assert await engines[0].memory("shared").aget("n") == 200
        assert (await runs[-1].show()).notes == []
        await assert_log_gives_snapshot(runs[-1])
    assert len(step.calls) <= 600


async def test_the_items_of_one_map_race_too(db):
    each = {"map": "${input}", "concurrency": 40, "do": call(safe("count", then=count)), "memory": SHARED}
    async with cs.Engine(db) as engine:
        run = await engine.start(flow("${each}", each=each), list(range(40)))
        assert sorted(await run.result()) == list(range(1, 41))


async def test_remote_executors_race_too(db, redis_url):
    counting = one_step(safe("count", then=count), queue="q")
    async with AsyncExitStack() as stack:
        for queues in (["q"], ["q"], []):
            engine = await stack.enter_async_context(cs.Engine(db, flows=[counting], broker=redis_url, queues=queues))
        runs = await engine.start_many(counting, {f"r{n}": None for n in range(40)})
        assert sorted(await results(runs)) == list(range(1, 41))


async def found(query):
    return [(entry.key, entry.value) for entry in await memory().asearch(query)]


@pytest.mark.parametrize(
    ("read", "change", "is_race"),
    [
        (lambda: memory().aget("b"), lambda m: m.aput("b", "coffee"), True),
        (lambda: memory().aget("b"), lambda m: m.adelete("b"), True),
        (lambda: memory().aget("absent"), lambda m: m.aput("absent", 1), True),
        (lambda: memory().aget("b"), lambda m: m.aput("b", "tea"), False),
        (lambda: memory().aget("b"), lambda m: m.aput_many({"d": 1, "out": 1}), False),
        (lambda: memory().aget("absent"), lambda m: m.adelete("absent"), False),
        (lambda: found("tea"), lambda m: m.aput("b", "green tea"), True),
        (lambda: found("tea"), lambda m: m.aput("new", "tea"), False),
        (lambda: memory().akeys(), lambda m: m.aput("z", 1), True),
        (lambda: memory().akeys(), lambda m: m.adelete("d"), True),
        (lambda: memory().akeys(), lambda m: m.aput("b", 1), False),
        (lambda: memory().akeys(limit=1), lambda m: m.aput("a", 1), True),
        (lambda: memory().akeys(limit=1), lambda m: m.aput("c", 1), False),
        (lambda: asyncio.sleep(0), lambda m: m.aput("out", 1), False),
    ],
)
async def test_what_counts_as_a_change_to_what_was_read(db, read, change, is_race):
    gate = Gate()
    step = safe("s", then=reading(read, gate))
    async with cs.Engine(db) as engine:
        shared = engine.memory("shared")
        await shared.aput_many({"b": "tea", "d": "milk"})
        run = await engine.start(one_step(step))
        await gate.reached()
        await change(shared)
        gate.open()
        assert await run.result() == await shared.aget("out")
        placeholders = await engine.runtime.read(
            lambda store: store.db.query("select key from memories where version = id")
        )
    assert (len(step.calls), placeholders) == (1 + is_race, [])
    assert len({seen.request_id for seen in step.calls}) == 1


async def test_a_step_that_only_reads_never_runs_again(sqlite_url):
    gate = Gate()

    async def look(_):
        return await gate(await memory().aget("n"))

    async with cs.Engine(sqlite_url) as engine:
        run = await engine.start(one_step(safe("s", then=look)))
        await gate.reached()
        await engine.memory("shared").aput("n", 1)
        gate.open()
        assert await run.result() is None


async def test_an_unsafe_step_keeps_its_result_and_artifacts_and_is_told_of_its_dropped_writes(db):
    gate = Gate()

    async def pay(value):
        await cs.context().artifacts.aput(b"receipt", name="receipt.txt")
        return await reading(lambda: memory().aget("n"), gate)(value)

    step = scripted("pay", then=pay)
    async with cs.Engine(db) as engine:
        run = await engine.start(one_step(step))
        await gate.reached()
        await engine.memory("shared").aput("n", 5)
        gate.open()
        assert (await run.result(), len(step.calls)) == ("None", 1)
        assert await engine.memory("shared").akeys() == ["n"]
        (note,) = (await run.show()).notes
        assert "writes to memory were dropped, because 'n' in shared had changed" in str(note)
        accepted = "select name from artifacts where round = 1"
        assert await engine.runtime.read(lambda store: store.db.query(accepted)) == [("receipt.txt",)]


async def test_a_write_that_is_being_cancelled_keeps_its_result_to_be_undone(sqlite_url):
    gate, undo = Gate(), safe("undo")
    step = safe("hold", then=reading(lambda: memory().aget("n", 0), gate))
    async with cs.Engine(sqlite_url) as engine:
        run = await engine.start(one_step(step, compensate=call(undo, "${result}")))
        await gate.reached()
        await engine.memory("shared").aput("n", 5)
        await run.cancel()
        gate.open()
        await ended(run)
    assert (len(step.calls), values(undo)) == (1, ["0"])


async def test_a_write_whose_result_was_set_aside_is_not_passed_over_by_a_fallback(sqlite_url):
    gate, spare = Gate(), scripted("spare")
    step = safe("pay", reading(lambda: memory().aget("n"), gate), cs.Permanent("already paid"), writes=True)
    async with cs.Engine(sqlite_url) as engine:
        run = await engine.start(one_step(step, fallback=call(spare)))
        await gate.reached()
        await engine.memory("shared").aput("n", 5)
        gate.open()
        assert [wait.reason for wait in (await run.settled()).waiting] == ["unknown"]
    assert spare.calls == []


async def test_two_steps_cannot_each_write_what_the_other_read(db):
    meet = meeting(2)

    async def leave_if_covered(me):
        other_left = await memory().aget("ab".replace(me, ""), False)
        await meet()
        await memory().aput(me, not other_left)
        return not other_left

    leaving = one_step(safe("leave", then=leave_if_covered))
    async with cs.Engine(db) as one, cs.Engine(db) as other:
        runs = [await one.start(leaving, "a"), await other.start(leaving, "b")]
        assert sorted(await results(runs)) == [False, True]


async def test_steps_that_number_their_entries_by_the_keys_lose_none(db):
    meet = meeting(10)

    async def append(value):
        number = len(await memory().akeys())
        await meet()
        await memory().aput(f"note {number}", value)
        return number

    async with cs.Engine(db) as engine:
        runs = await engine.start_many(one_step(safe("append", then=append)), {f"r{n}": n for n in range(10)})
        assert sorted(await results(runs)) == list(range(10))


@pytest.mark.parametrize("plain", ["a", "z"])
async def test_a_plain_write_in_the_same_commit_is_not_overwritten_by_a_stale_one(db, plain):
    meet = meeting(2)

    async def write(is_plain):
        await (memory().aput("n", 100) if is_plain else count(None))
        await meet()

    async with cs.Engine(db) as engine:
        await results(await engine.start_many(one_step(safe("write", then=write)), {plain: True, "m": False}))
        assert await engine.memory("shared").aget("n") in (100, 101)


@pytest.mark.parametrize("apart", [False, True])
async def test_quick_steps_do_not_starve_a_slow_one(db, apart):
    quick, overtaken = safe("quick", then=count), asyncio.Event()

    async def count_slowly(_):
        """Its first attempt is sure to be overtaken. The next leaves time for that."""
        counted = await count(None)
        with suppress(TimeoutError):
            async with asyncio.timeout(30 if cs.context().attempt == 1 else 0.5):
                for _ in range(2):
                    overtaken.clear()
                    await overtaken.wait()
        return counted

    slow = safe("slow", then=count_slowly)
    async with cs.Engine(db) as one, cs.Engine(db) as other:
        run, counted = await one.start(one_step(slow, "slow")), []
        waiting = asyncio.create_task(results([run]))
        while not waiting.done():
            counted += await results([await (other if apart else one).start(one_step(quick, "quick"))])
            overtaken.set()
        assert sorted(counted + waiting.result()) == list(range(1, len(counted) + 2))
    assert len(slow.calls) == 2


async def test_the_line_goes_on_when_the_task_at_its_head_is_cancelled(db, monkeypatch):
    monkeypatch.setattr("callsheet.runtime.scheduling.memory_races.TURN_SECONDS", 0.0)
    meet, gate, heads = meeting(4), Gate(), []

    async def count_or_hang(_):
        counted = await count(None)
        await meet()
        if cs.context().attempt > 1 and not heads:
            heads.append(cs.context().run_id)
            await gate(None)
        return counted

    async with cs.Engine(db) as engine:
        runs = await engine.start_many(one_step(safe("s", then=count_or_hang)), dict.fromkeys("abcd"))
        await gate.reached()
        await engine.run(heads[0]).cancel()
        assert sorted(await results([run for run in runs if run.id not in heads])) == [1, 2, 3]


async def test_updates_from_applications_and_both_kinds_of_step_all_count(db):
    def add_one(_):
        return memory().aupdate("n", lambda n: n + 1, default=0)

    unsafe, idempotent = scripted("unsafe", then=add_one), safe("idempotent", then=add_one)
    async with cs.Engine(db) as one, cs.Engine(db) as other:
        work = []
        for engine in [one, other] * 10:
            work.append(engine.memory("shared").aupdate("n", lambda n: n + 1, default=0))
            work += [(await engine.start(one_step(step, step.name))).result() for step in (unsafe, idempotent)]
        assert sorted(await asyncio.gather(*work)) == list(range(1, 61))
    assert len(unsafe.calls) == 20


async def test_an_unsafe_steps_retry_does_not_update_again(db):
    def take_one(stock):
        assert stock > 0
        return stock - 1

    async def take_two(_):
        await memory().aput("before", await memory().aget("stock"))
        await memory().akeys()
        left = [await memory().aupdate("stock", take_one, default=2) for _ in range(2)]
        await memory().aupdate(f"attempt {cs.context().attempt}", bool, default=1)
        if cs.context().attempt == 1:
            raise cs.Transient
        return left

    async with cs.Engine(db) as engine:
        run = await engine.start(flow("${a}", a=call(scripted("take", then=take_two), memory=SHARED)))
        assert await run.result() == [1, 0]
        assert [await engine.memory("shared").aget(key) for key in ("stock", "before")] == [0, 0]


async def test_an_attempt_of_a_deleted_run_updates_nothing(sqlite_url):
    may_go_on, refusals = asyncio.Event(), asyncio.Queue()

    async def late(_):
        with pytest.raises(asyncio.CancelledError):
            await asyncio.Future()
        await may_go_on.wait()
        with pytest.raises(cs.Refused) as refusal:
            await memory().aupdate("n", lambda n: n + 1, default=0)
        refusals.put_nowait(str(refusal.value))

    async with cs.Engine(sqlite_url) as engine:
        run = await engine.start(one_step(scripted("late", late), timeout=0.1), id="job")
        await until(run, lambda view: view.state == "BLOCKED")
        await run.resolve("a", "fail")
        await engine.delete("job", forget=True)
        await engine.start(one_step(safe("other")), id="job")
        may_go_on.set()
        assert "run job has been deleted" in await asyncio.wait_for(refusals.get(), 30)


@pytest.mark.parametrize(
    ("fn", "error", "message"),
    [
        (lambda items: items.append(2), cs.Refused, "returned None"),
        (lambda items: items[5], IndexError, "out of range"),
        (lambda items: object(), cs.Refused, "cannot be stored"),
        (count, cs.Refused, "a plain function"),
        (7, cs.Refused, "a plain function"),
    ],
)
async def test_a_bad_update_changes_nothing(sqlite_url, fn, error, message):
    async with cs.Engine(sqlite_url, worker=False) as engine:
        await engine.memory("shared").aput("items", [1])
        with pytest.raises(error, match=message):
            await engine.memory("shared").aupdate("items", fn)
        assert await engine.memory("shared").aget("items") == [1]
