"""What every dialect must do alike."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

import callsheet as cs
from callsheet.errors import NotFound, Refused
from callsheet.store import dialect
from callsheet.store.connect import connect
from callsheet.store.dialect import Conflict, Table
from callsheet.store.runs import RunStore
from callsheet.store.schema import MIGRATIONS, RECEIPTS, RUNS
from callsheet.store.workers import WorkerStore
from tests.support.flows import call, flow, safe

THINGS = Table("things", {"n": "int", "t": "text", "r": "real", "b": "blob"})
PLAIN = ["", "null", "NULL", " a ", 'q"q', "a\\", "{x,y}", "it's", "?", "%s $1", "'); drop table runs; --", "汉😀\x7f"]
ESCAPED = ["line\nbreak\t\x01", "\\n", "\\u0000"]


def head(id, version):
    given = {"id": id, "version": version, "owner": None, "wake_at": None}
    return [given.get(name, "x" if kind == "text" else 0) for name, kind in RUNS.columns.items()]


@pytest.mark.parametrize("texts", [PLAIN, PLAIN + ESCAPED], ids=["plain", "escaped"])
def test_values_come_back_exactly_by_either_way_in(db, opened, texts):
    store = opened(db)
    store.query("create table things (n {int}, t {text}, r {real}, b {blob})".format_map(store.types))
    rows = [(n, text, -n / 3 + 1e-9, bytes(range(256)) * n) for n, text in enumerate(texts)]
    rows += [(2**62, None, None, None), (2**63 - 1, "z", sys.float_info.max, b"")]
    store.insert([(THINGS, rows)])
    for row in rows:
        store.query("insert into things values (?, ?, ?, ?)", *row)
    assert store.query("select * from things order by n") == [row for row in rows for _ in range(2)]
    found = store.query(f"select distinct t from things where t {store.among} order by t", store.listed(texts))
    assert [text for (text,) in found] == sorted(texts, key=str.encode)
    assert store.query("select 1-?, sum(n) from things where n < 3", -1) == [(2, 6)]


def with_things(store):
    store.query("create table things (n {int} primary key, t {text}, r {real}, b {blob})".format_map(store.types))
    return store


def test_every_finite_number_comes_back_exactly(db, opened):
    store, random = with_things(opened(db)), Random(0)
    rows = [(n, "", random.uniform(-1, 1) * 10.0 ** random.randint(-300, 300), b"") for n in range(2000)]
    store.insert([(THINGS, rows)])
    assert store.query("select * from things order by n") == rows


def test_rows_too_large_for_one_statement_are_still_all_or_nothing(db, opened, monkeypatch):
    monkeypatch.setattr(dialect, "MOST_BLOB_BYTES", 100)
    store, rows = with_things(opened(db)), [(n, "", 0.0, bytes([n]) * 60) for n in range(7)]
    with pytest.raises(Conflict):
        store.insert([(RECEIPTS, [("r", "x")]), (THINGS, [*rows, rows[0]])])
    assert store.query("select * from receipts") == store.query("select * from things") == []
    batches = [(RECEIPTS, [("r", "x")]), (THINGS, rows)]
    store.insert(batches)
    assert len(dialect.portions(batches)) == 5 and store.query("select * from things order by n") == rows


def test_a_first_insert_that_is_rolled_back_can_be_made_again(db, opened):
    store = opened(db)
    with pytest.raises(KeyError), store.transaction(write=True):
        store.insert([(RECEIPTS, [("r", "undone")])])
        raise KeyError
    store.insert([(RECEIPTS, [("r", "kept")])])
    assert store.query("select id from receipts") == [("kept",)]


def test_a_long_list_of_runs_to_claim_passes_over_the_others(db, opened):
    store, owner, wake_at = opened(db), *map(list(RUNS.columns).index, ("owner", "wake_at"))
    rows = [head(f"r{n}", 1) for n in range(20)]
    for number, row in enumerate(rows):
        row[owner], row[wake_at] = "w", float(number)
    store.insert([(RUNS, rows)])
    for first in (0, 10):
        only = {f"r{n}" for n in range(first, 1000)}
        assert [id for id, _ in RunStore(store).due("w", [], only, 100.0, 2)] == [f"r{first}", f"r{first + 1}"]


@pytest.mark.parametrize("stale", [1, 3])
def test_a_stale_version_fails_the_whole_batch(db, opened, stale):
    store = opened(db)
    store.insert([(RUNS, [head("r", 1)])])
    with pytest.raises(Conflict):
        store.insert([(RUNS, [head("other", 1), head("r", stale)]), (RECEIPTS, [("r", "x")])])
    assert store.query("select id, version from runs") == [("r", 1)]
    assert store.query("select * from receipts") == []


def test_a_run_that_was_deleted_or_replaced_cannot_be_written_again(db, opened):
    store, another = opened(db), head("r", 1)
    with pytest.raises(Conflict):
        store.insert([(RUNS, [head("other", 1), head("r", 2)]), (RECEIPTS, [("r", "x")])])
    assert store.query("select id from runs") == store.query("select * from receipts") == []
    another[list(RUNS.columns).index("span_id")] = "another"
    store.insert([(RUNS, [another])])
    with pytest.raises(Conflict):
        store.insert([(RUNS, [head("r", 2)])])


def test_a_read_sees_one_snapshot_and_a_failed_write_leaves_nothing(db, opened):
    reader, writer = opened(db), opened(db)
    with reader.transaction(write=False):
        assert reader.query("select * from receipts") == []
        writer.insert([(RECEIPTS, [("r", "kept")])])
        assert reader.query("select * from receipts") == []
    with pytest.raises(KeyError), writer.transaction(write=True):
        writer.insert([(RECEIPTS, [("r", "undone")])])
        raise KeyError
    assert reader.query("select id from receipts") == [("kept",)]


def test_many_connections_migrate_at_once(db, opened):
    together = threading.Barrier(6)

    def migrate(_):
        together.wait()
        connect(db).close()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(migrate, range(6)))
    assert opened(db).query("select count(*) from migrations") == [(len(MIGRATIONS),)]


def test_a_newer_database_is_refused(db, opened):
    opened(db).query("insert into migrations values (999)")
    with pytest.raises(Refused, match=r"version 999.*Upgrade"):
        connect(db)


def test_looking_creates_nothing(db):
    for _ in range(2):
        with pytest.raises(NotFound, match="nothing has run yet"):
            connect(db, create=False)


def test_a_hint_wakes_another_worker(db, opened):
    worker, client, woken = opened(db), opened(db), threading.Semaphore(0)
    WorkerStore(worker).register("w", "host", 1, worker.listen(woken.release), {})
    for _ in range(3):
        client.hint(but=None)
        assert woken.acquire(timeout=10)


async def test_runs_started_by_a_client_finish_on_two_workers(db):
    step = safe("step")
    pair = flow("${b}", a=call(step, "${input}"), b=call(step, "${a}"))
    inputs = {f"r{n}": f"\0汉{n}" for n in range(40)}
    async with cs.Engine(db, flows=[pair]), cs.Engine(db, flows=[pair]), cs.Engine(db, worker=False) as client:
        runs = await client.start_many(pair, inputs)
        assert await asyncio.gather(*(run.result() for run in runs)) == list(inputs.values())
    assert len(step.calls) == 80
