"""An input reads only what it reaches of a run's waiting items, and the rest behave as if they had been read."""

import asyncio

import pytest

import callsheet as cs
from callsheet.core.run import Run
from callsheet.store.connect import connect
from callsheet.store.runs import RunStore
from callsheet.store.schema import MIGRATIONS, migrate
from tests.promise.bank import NO, ask, outcome, settled, would_repeat
from tests.support.flows import Gate, assert_log_gives_snapshot, call, flow, safe, scripted, states, until, values

MANY = 300
ITEMS = list(range(MANY))


def each(do, concurrency=MANY, **keys):
    return {"map": "${input}", "concurrency": concurrency, "do": do, **keys}


@pytest.fixture
def reads(monkeypatch):
    """The paths of the tasks that were read from the store, and the sizes of the payloads."""
    found, fill, payloads = [], Run._fill, RunStore.payloads

    def read_task(run, task, *row):
        found.append(task.path)
        fill(run, task, *row)

    def read_payloads(*args):
        stored = payloads(*args)
        found.extend("a large value" for body in stored.values() if len(body) > MANY * 2)
        return stored

    monkeypatch.setattr(Run, "_fill", read_task)
    monkeypatch.setattr(RunStore, "payloads", read_payloads)
    return found


@pytest.mark.parametrize("concurrency", [MANY, 100])
async def test_an_answer_reads_its_own_item(engine, reads, concurrency):
    pay = scripted("pay")
    item = {"nodes": {"ok": ask("${item}", timeout="1d"), "p": call(pay, "${item}", after=["ok"])}}
    run = await settled(engine, flow(m=each(item, concurrency)), ITEMS)
    reads.clear()
    await run.approve("m[70].ok", user="cfo")
    assert (await run.wait(), values(pay)) == ("BLOCKED", [70])
    assert len(reads) < 20 and "a large value" not in reads
    assert len(await outcome(run)) == min(concurrency, MANY - 1)
    await assert_log_gives_snapshot(run)


async def test_the_writes_after_a_map_of_approvals_look_at_them_once(engine, reads):
    pay = scripted("pay")
    item = {"nodes": {"go": {"wait": "go"}, "p": call(pay, after=["go"])}}
    run = await settled(engine, flow(ok=each(ask() | {"when": False}), m=each(item, after=["ok"])), ITEMS)
    for _ in range(2):
        reads.clear()
        await run.signal("go")
        await run.wait()
    assert len(reads) < 20 and len(pay.calls) == 2


async def test_signals_go_to_the_waiters_in_order_and_the_last_ends_the_map(engine, reads):
    run = await settled(engine, flow("${m}", m=each({"wait": "go"})), ITEMS[:80])
    for item in ITEMS[:80]:
        reads.clear()
        await run.signal("go", item)
        assert len(reads) < 10 or item == 79
    assert await run.result() == ITEMS[:80]


async def test_a_signal_finds_the_item_that_waits_for_its_name(engine, reads):
    run = await settled(engine, flow(m=each({"wait": "paid-${item}"})), ITEMS)
    reads.clear()
    await run.signal("paid-123")
    assert [path for path in reads if "[" in path] == ["m[123]"]
    assert states(await run.show())["m[123]"] == "SUCCEEDED"


async def test_dormant_timers_fire_and_sleepers_keep_their_run_going(engine, clock):
    item = {"nodes": {"nap": {"sleep": "${(item % 3 + 1) * 1000}"}, "ok": ask() | {"after": ["nap"]}}}
    run = await engine.start(flow(m=each(item)), ITEMS)
    await until(run, lambda view: len(view.waiting) == MANY)
    clock.skip(1001, engine)
    await until(run, lambda view: sum(wait.reason == "approval" for wait in view.waiting) == MANY // 3)
    await run.approve("m[0].ok", user="cfo")
    assert (await engine.runs())[0].state == "RUNNING"
    clock.skip(3000, engine)
    assert (await run.wait(), len(await outcome(run))) == ("BLOCKED", MANY - 1)


@pytest.mark.parametrize("way", ["cancel", "reject", "expire", "lose"])
async def test_stopping_reaches_the_dormant_and_undoes_their_work(engine, clock, way):
    release = scripted("release")
    hold = call(safe("hold"), compensate=call(release, "${item}"))
    items = each({"nodes": {"hold": hold, "ok": ask(timeout="1d") | {"after": ["hold"]}}})
    run = await settled(engine, flow(m={"race": [items, {"wait": "enough"}]}), ITEMS[:40])
    if way == "expire":
        clock.skip(2 * 86400, engine)
    elif way == "reject":
        await run.reject("m[0][7].ok", user="cfo")
    else:
        await (run.cancel() if way == "cancel" else run.signal("enough"))
    view = await until(run, lambda view: view.state not in ("RUNNING", "BLOCKED"))
    assert (view.waiting, sorted(values(release))) == ([], ITEMS[:40])


async def test_an_items_compensation_that_waits_for_a_person_is_loaded_with_its_run(engine):
    hold = call(scripted("hold"), compensate=call(scripted("release", NO)))
    run = await settled(engine, flow(m=each(hold), x=call(scripted("last", NO), after=["m"])), ITEMS[:40])
    with pytest.raises(cs.Refused, match=r"must first settle 'm\[\d+\]/compensate'"):
        await run.retry()


async def test_a_worker_that_holds_the_run_takes_in_answers_from_elsewhere(engine, db):
    definition = flow("${m}", slow=call(safe("slow", gate := Gate(), writes=False)), m=each(ask("${item}")))
    run = await engine.start(definition, ITEMS[:40])
    await gate.reached()
    async with cs.Engine(db, worker=False) as client:
        for item in ITEMS[:40]:
            await client.run(run.id).approve(f"m[{item}]", user="cfo")
    gate.open()
    assert [decision["value"] for decision in await run.result()] == ITEMS[:40]


async def test_a_fork_reads_its_own_items_and_not_its_parents_pages(engine):
    pay = scripted("pay", *ITEMS[:39], NO)
    run = await settled(engine, flow(m=each(call(pay, "${item}", on_failure="human"), 1)), [*ITEMS[:39], -1])
    assert await would_repeat(run.fork("m[39]", input=[100, *ITEMS[1:40]], replace=True)) == ["m[0]"]
    assert await outcome(await run.fork("m[39]", input=ITEMS[:40], replace=True)) == "SUCCEEDED"
    assert sorted(values(pay)) == [-1, *ITEMS[:40]]


async def test_early_signals_are_kept_in_order_and_none_is_rewritten(engine):
    waits = each({"wait": "item", "returns": "int"}, after=["go"], concurrency=3)
    texts = {"wait": "item", "returns": "str", "after": ["m"]}
    run = await settled(engine, flow(["${m}", "${t}"], go={"wait": "go"}, m=waits, t=texts), ITEMS[:70])
    for data in ("text", *ITEMS[:71]):
        await run.signal("item", data)
    root = await engine.runtime.transact(
        lambda db: db.query("select facts from tasks where path = ''")[0][0], write=False
    )
    assert len(root) < 200
    await run.signal("go")
    assert await run.result() == [ITEMS[:70], "text"]
    assert [note.text for note in (await run.show()).notes] == ["The signal 'item' was never consumed"]


async def test_a_map_stops_once_its_outputs_are_too_large(engine, monkeypatch):
    monkeypatch.setattr("callsheet.core.kinds.map.MAX_VALUE_BYTES", 10_000)
    page = scripted("page", then="x" * 500)
    view = await (await settled(engine, flow(m=each(call(page), concurrency=2)), ITEMS)).show()
    assert view.error["type"] == "TooLarge" and 20 <= len(page.calls) < 26


async def test_a_retry_of_a_map_that_is_too_large_starts_no_item(engine, monkeypatch):
    monkeypatch.setattr("callsheet.core.kinds.map.MAX_VALUE_BYTES", 10_000)
    page = scripted("page", then="x" * 500)
    run = await settled(engine, flow(m=each(call(page), concurrency=2)), ITEMS)
    before = len(page.calls)
    await run.retry()
    assert (await run.settled()).error["type"] == "TooLarge" and len(page.calls) == before


async def test_a_retry_counts_a_maps_kept_outputs_once(engine, monkeypatch):
    monkeypatch.setattr("callsheet.core.kinds.map.MAX_VALUE_BYTES", 10_000)
    text = "x" * 2000
    page = scripted("page", text, text, text, NO, then=text)
    run = await settled(engine, flow("${m}", m=each(call(page), concurrency=1)), ITEMS[:4])
    await run.retry()
    assert await run.result() == [text] * 4


def test_schema_1s_signals_and_open_items_are_carried_over(db, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("callsheet.store.schema.MIGRATIONS", MIGRATIONS[:1])
        patch.setattr("callsheet.store.postgres.Postgres.origin", lambda db: "original")  # schema 1 recorded none
        old = connect(db)
    rows = {"": '{"mailbox":[["go","b"],["go","a"]]}', "m": '{"cursor":3}', "m[1]": "{}", "m[2]": "{}", "m[2].x": "{}"}
    for path, facts in rows.items():
        old.query("insert into tasks (run, path, state, facts) values ('r', ?, 'RUNNING', ?)", path, facts)
    migrate(old)
    store = RunStore(old)
    facts, signals = [row[2] for row in store.tasks("r", ["", "m"])], store.unconsumed("r", 1)
    old.close()
    assert facts == [{"unconsumed": 2}, {"cursor": 3, "ongoing": 2}]
    assert list(map(tuple, signals)) == [("go", "b"), ("go", "a")]


async def test_early_signals_to_like_runs_in_one_commit_are_each_kept_and_consumed_once(db):
    waits = flow(
        ["${a}", "${b}"],
        gate={"wait": "open"},
        a={"wait": "go", "after": ["gate"]},
        b={"wait": "go", "after": ["a"]},
    )
    async with cs.Engine(db) as engine:
        runs = await engine.start_many(waits, dict.fromkeys("xyz"))

        for event, data in (("go", "first"), ("go", "second"), ("open", "")):
            with engine.runtime.scheduler.runs.store.db.lock:  # so that they queue up for one commit
                sending = asyncio.gather(*(run.signal(event, f"{data} {run.id}") for run in runs))
                for _ in range(10):
                    await asyncio.sleep(0)
            await sending
        assert [(await run.settled()).output for run in runs] == [[f"first {id}", f"second {id}"] for id in "xyz"]
