"""Pruning spares live runs and what their forks need (scenario 37), and repeats no effect."""

import asyncio

import pytest

import callsheet as cs
from callsheet.operations import forks, keeping
from callsheet.store.pruning import LENT_SECONDS, Selection
from tests.support.flows import Gate, call, flow, safe, scripted

DONE = flow(name="done", a={"set": 1})
WAITS = flow("${a}", name="waits", a={"wait": "go"})


async def ids(engine):
    return sorted(run.id for run in await engine.runs(limit=1000))


async def settled(engine, definition, id=None, input=None):
    run = await engine.start(definition, input, id=id)
    await run.wait()
    return run


def making(**keys):
    return call(safe("make", then=lambda _: cs.context().artifacts.aput(b"report", "report.txt")), **keys)


async def test_it_goes_by_the_time_a_run_ended_its_state_and_its_flow(engine, clock):
    gate = Gate()
    await engine.start(flow(name="busy", a=call(safe("slow", gate))), id="running")
    await settled(engine, DONE, "old")
    await settled(engine, flow(name="bad", a=call(safe("bad", cs.Permanent("no")))), "failed")
    await (await settled(engine, WAITS, "cancelled")).cancel()
    await settled(engine, WAITS, "blocked")
    late = await settled(engine, WAITS, "late")
    clock.skip(2 * 86400)
    await late.signal("go")
    await late.result()

    found = await engine.prune("1d", dry_run=True)
    assert [(each.flow, each.state) for each in found.groups] == [
        *(("bad", "FAILED"), ("done", "SUCCEEDED"), ("waits", "CANCELLED"))
    ]
    assert len(await ids(engine)) == 6
    assert (await engine.prune("1d", states=["failed"], flow="done")).runs == 0
    assert (await engine.prune("1d", states=["failed"])).groups == found.groups[:1]
    assert (await engine.prune("1d")).groups == found.groups[1:]
    assert await ids(engine) == ["blocked", "late", "running"]
    await engine.prune(0)
    for id in ("blocked", "running"):
        with pytest.raises(cs.Refused, match="Cancel it first"):
            await engine.delete(id)
    gate.open()
    await engine.run("blocked").signal("go", 7)
    assert [await engine.run(id).result() for id in ("blocked", "running")] == [7, None]


@pytest.mark.parametrize(
    ("age", "states", "words"),
    [("30", None, "needs a unit"), ("soon", None, "not a duration"), ("1d", ["blocked"], "Only"), ("1d", [], "one")],
)
async def test_a_doubtful_selection_is_refused(sqlite_url, age, states, words):
    async with cs.Engine(sqlite_url) as engine:
        with pytest.raises(cs.Refused, match=words):
            await engine.prune(age, states=states)


async def test_a_fork_outlives_its_parent_with_the_artifacts_it_inherited(engine):
    async def read(made):
        return (await cs.context().artifacts.aread(made)).decode()

    f = flow(
        "${use}",
        made=making(),
        go={"wait": "go", "after": ["made"]},
        use=call(safe("use", then=read), "${made}", after=["go"]),
    )
    parent = await settled(engine, f)
    await parent.cancel()
    fork = await parent.fork("go")
    pruned = await engine.prune(0)
    assert (pruned.runs, pruned.artifacts, pruned.artifacts_kept) == (1, 0, 1)
    await fork.signal("go")
    assert await fork.result() == "report"
    pruned = await engine.prune(0)
    assert (pruned.runs, pruned.artifacts, pruned.artifacts_kept) == (1, 1, 0)


@pytest.mark.parametrize("holder", ["input", "cache", "memory", "key"])
async def test_an_artifact_stays_while_anything_refers_to_it(engine, holder):
    node = making(cache="1h")
    if holder == "key":
        node = call(scripted("make", key=lambda value: 1, then=lambda _: cs.context().artifacts.aput(b"report", "r")))
    maker = flow("${a}", a=node)
    made = await (await engine.start(maker, id="maker")).result()
    if holder == "input":
        await settled(engine, WAITS, input={"deep": [made]})
    elif holder == "cache":
        await settled(engine, maker)
    elif holder == "memory":
        await engine.memory("user", "ann").aput("report", made)
    assert (await engine.delete("maker")).artifacts_kept == 1
    assert await engine.artifacts.aread(made) == b"report"


async def test_only_one_copy_of_the_same_data_is_kept(engine):
    made = [await (await engine.start(flow("${a}", a=making()))).result() for _ in range(3)]
    await settled(engine, WAITS, input=made)
    pruned = await engine.prune(0)
    assert (pruned.artifacts, pruned.artifacts_kept) == (2, 1)
    assert await engine.artifacts.aread(made[0]) == b"report"


async def test_a_cached_artifact_outlasts_any_hit_that_may_be_in_flight(engine, clock):
    made = await (await engine.start(flow("${a}", a=making(cache="1h")))).result()
    await engine.start(flow(name="busy", a=call(safe("slow", Gate()))))
    assert (await engine.prune(0)).artifacts == 0
    assert await engine.artifacts.aread(made) == b"report"
    clock.skip(LENT_SECONDS + 1)
    assert (await engine.prune(0)).artifacts == 1


async def test_a_fork_whose_parent_goes_first_is_refused(engine):
    parent = await settled(engine, DONE)
    fork = forks.Fork(parent.id, "a", None, False, None)
    _, request = await engine.runtime.read(
        lambda store: forks.prepare(store, engine.runtime.catalog, fork, engine.clock())
    )
    await engine.prune(0)
    with pytest.raises(cs.NotFound, match="while it was being forked"):
        await engine.runtime.submit(request)
    assert await ids(engine) == []


async def test_a_run_that_is_retried_after_it_was_chosen_is_spared(engine):
    run = await settled(engine, WAITS)
    await run.cancel()
    await run.retry()
    assert (
        await engine.runtime.transact(lambda db: keeping._delete(engine, [run.id], Selection(1e18), db), write=True)
        == []
    )


async def test_racing_retries_either_keep_their_run_whole_or_find_it_gone(engine, db):
    runs = await engine.start_many(WAITS, {f"r{n:02}": None for n in range(60)})
    await asyncio.gather(*(run.cancel() for run in runs))

    async def retry_each():
        kept = []
        for run in reversed(runs):
            try:
                await run.retry()
                kept.append(run.id)
            except cs.NotFound:
                pass
        return sorted(kept)

    async with cs.Engine(db, worker=False) as one, cs.Engine(db, worker=False) as other:
        kept, *pruned = await asyncio.gather(retry_each(), one.prune(0), other.prune(0))
    assert (await ids(engine), sum(each.runs for each in pruned)) == (kept, 60 - len(kept))
    for id in kept:
        await engine.run(id).signal("go", id)
        assert await engine.run(id).result() == id


async def test_a_key_still_answers_with_its_result_after_its_holder_is_pruned(engine):
    pay = scripted("pay", key=lambda value: value, then=lambda order: f"receipt {order}")
    f = flow("${a}", a=call(pay, "order"))
    for _ in range(3):
        assert await (await engine.start(f)).result() == "receipt order"
        assert (await engine.prune(0)).runs == 1
    assert len(pay.calls) == 1


@pytest.mark.parametrize("ending", ["failed", "undone", "in doubt"])
async def test_a_key_without_a_result_stands_as_it_did_before_pruning(engine, ending):
    script = {"failed": [cs.Permanent("no")], "undone": [], "in doubt": [cs.Unknown("no reply")]}[ending]
    pay = scripted("pay", *script, key=lambda value: value)
    ship = safe("ship", *([cs.Permanent("no")] if ending == "undone" else []))
    f = flow(pay=call(pay, "order", compensate=call(scripted("refund"))), ship=call(ship, after=["pay"]))
    first = await settled(engine, f)
    if ending == "in doubt":
        await first.resolve("pay", "skip")
        await first.wait()
    assert (await engine.prune(0)).runs == 1
    state = await (await engine.start(f)).wait()
    expected = {"failed": ("SUCCEEDED", 2, 1), "undone": ("SUCCEEDED", 2, 2), "in doubt": ("BLOCKED", 1, 1)}[ending]
    assert (state, len(pay.calls), len({seen.request_id for seen in pay.calls})) == expected


async def test_a_chosen_id_stays_taken_and_a_generated_one_leaves_nothing(engine):
    await settled(engine, DONE, "order-1")
    await settled(engine, DONE)
    await engine.prune(0)
    assert await engine.runtime.transact(lambda db: db.query("select id from deleted_runs"), write=False) == [
        ("order-1",)
    ]
    parent = await settled(engine, DONE, "parent")
    starts = [
        engine.start(DONE, id="order-1"),
        engine.start_many(DONE, {"new": None, "order-1": None}),
        parent.fork("a", id="order-1"),
    ]
    for start in starts:
        with pytest.raises(cs.Refused, match="already been run"):
            await start
    assert await ids(engine) == ["parent"]


async def test_retention_is_applied_by_workers_to_their_own_flows(db, clock):
    config = cs.Config.parse({"retention": {"succeeded": "1d", "every": "10ms"}})
    async with cs.Engine(db) as engine:
        await settled(engine, DONE, "old")
        await settled(engine, flow(name="other", a={"set": 1}), "other flow")
        await (await settled(engine, WAITS, "cancelled")).cancel()
    async with cs.Engine(db, flows=[DONE, WAITS], config=config, clock=clock) as engine:
        clock.skip(2 * 86400)
        await settled(engine, DONE, "new")
        async with asyncio.timeout(30):
            while "old" in await ids(engine):
                await asyncio.sleep(0.005)
        assert await ids(engine) == ["cancelled", "new", "other flow"]


@pytest.mark.parametrize("options", [{"config": cs.Config()}, {"worker": False}, {"only": ["r"]}])
async def test_no_other_engine_looks_for_runs_to_prune(sqlite_url, monkeypatch, options):
    monkeypatch.setattr("callsheet.engine.retaining", lambda runtime: pytest.fail("Retention was started."))
    config = cs.Config.parse({"retention": {"succeeded": "1ms"}})
    async with cs.Engine(sqlite_url, flows=[DONE], **{"config": config} | options) as engine:
        assert await engine.runs() == []


@pytest.mark.parametrize(("table", "words"), [({"failed": 30}, "with its unit"), ({"suceeded": "1d"}, "'succeeded'")])
def test_a_doubtful_policy_is_refused(table, words):
    with pytest.raises(cs.Refused, match=words):
        cs.Config.parse({"retention": table})
