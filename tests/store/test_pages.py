"""A page of a list is that part of the whole, and costs no more for what is around it."""

import asyncio
import json
import logging
import sys
import threading
from collections import Counter
from functools import partial
from random import Random
from unittest.mock import patch

import pytest

import callsheet as cs
from bench import pages, plans
from callsheet import paths
from callsheet.catalog.versions import Catalog
from callsheet.executors.threads import Threads
from callsheet.reading import approvals, feed, inspection, readers, stats, timeline
from callsheet.reading import blocked as bulk
from callsheet.reading.export import export, export_as_json
from callsheet.reading.feed_events import event_views
from callsheet.reading.listing import cursor_at
from callsheet.store.feed import FeedStore, _holding, in_rows
from callsheet.store.notices import NoticeStore
from callsheet.store.pool import SIZE
from callsheet.store.runs import RunStore
from callsheet.store.schema import LONG_EVENTS
from tests.server.rig import served
from tests.simulation.seeds import scratch_database, simulate
from tests.support.flows import Clock, call, flow, safe, scripted

SEEDS = (*range(24), 94)  # the last has late results
STATES = ("READY", "RUNNING", "BLOCKED", "SUCCEEDED", "FAILED", "SKIPPED", "CANCELLED", "CREATED")


def test_pages_of_simulated_runs_are_parts_of_the_whole(monkeypatch):
    """Those runs are retried, forked, sent back, resolved and crashed."""
    monkeypatch.setattr(feed, "FEW_EVENTS", 0)
    monkeypatch.setattr("callsheet.core.kinds.map._LONG_LIST", 1)
    monkeypatch.setattr("callsheet.store.runs.LONG_COMMIT", 8)
    monkeypatch.setattr("callsheet.store.runs.EVENTS_BESIDE_A_HALT", 4)
    with scratch_database() as db:
        store, seen = RunStore(db), Counter()
        for seed in SEEDS:
            simulate(seed, db)
            catalog = Catalog([], cs.Config(), Threads())
            for head in store.newest(flow=None, state=None, trace_id=None, limit=10):
                _check_events(store, catalog, head)
                seen += _check_tasks(store, catalog, head)
                pieces = export_as_json(store, head.id, str, data=True)
                assert json.loads(b"".join(pieces)) == export(store, head.id, str, data=True)
    assert seen["items"] and seen["attempts"] and seen["later rounds"] and seen["writes in items"]


def _check_events(store, catalog, head):
    whole = event_views(store, head, 0)
    for size in (1, 7):
        assert [event for after in range(0, head.seq, size) for event in event_views(store, head, after, size)] == whole
    tasks = {event.task or "*" for event in whole}
    nodes = tasks | {form for path in tasks for form in (paths.of_any_item(path), feed._INSTANCE.sub("", path))}
    nodes |= {form for path in sorted(tasks)[::3] for form in (f"{path[:-1]}*", f"*{path[1:]}")}
    filters = [{"state": state} for state in STATES] + [{"node": node} for node in nodes]
    for wanted in (cs.EventFilter(run=head.id, **each) for each in filters):
        matching = [event for event in whole if wanted.admits(event.time, event.task, event.target)]
        assert feed.latest(store, catalog, wanted, 1000) == matching[-1000:]
        assert feed.latest(store, catalog, wanted, 3) == matching[-3:]


def _check_tasks(store, catalog, head):
    seen, log = Counter(), store.events(head.id)
    whole, folded = (inspection.run_view(store, catalog, head.id, None, 0.0, folded=it) for it in (False, True))
    assert folded.state == whole.state
    assert folded.usage.to_json() == pytest.approx(whole.usage.to_json())
    assert len(folded.waiting) + folded.more_waiting == len(whole.waiting)
    assert sorted(map(repr, folded.standing)) == sorted(map(repr, whole.standing)) and not folded.more_standing
    seen["writes in items"] += sum("[" in note.task for note in whole.standing)
    past = inspection.run_view(store, catalog, head.id, head.seq, 0.0)
    assert [task.path for task in past.tasks] == [task.path for task in whole.tasks]
    for task in whole.tasks:
        if task.kind in ("map", "loop"):
            items = [it for it in whole.tasks if it.parent == task.path and isinstance(paths.split(it.path)[-1], int)]
            assert inspection.item_counts(store, catalog, head.id, task.path, None) == Counter(it.state for it in items)
            for state in (None, *STATES):
                page = inspection.item_views(store, catalog, head.id, task.path, state, 1, 2)
                wanted = [it.path for it in items if state in (None, it.state)][1:3]
                assert [it.path for it in page if it.parent == task.path] == wanted
            seen["items"] += len(items)
        elif task.kind == "call":
            fold = timeline._fold(event for event in log if event.task == task.path)
            wanted = [(it.round, it.attempt, it.outcome) for it in timeline._stretches(fold, 0.0) if it.kind == "work"]
            attempts = inspection.task_detail(store, catalog, head.id, task.path, None).attempts
            assert [(it.round, it.attempt, it.outcome) for it in attempts] == wanted
            seen.update({"attempts": len(attempts), "later rounds": task.round > 1})
    return seen


def _work(store, read):
    """SQLite's instructions, or the rows that PostgreSQL visits."""
    with patch.object(store.db, "query", wraps=store.db.query) as spy:
        assert read(store) is not None
    return sum(plans._work(store.db, it.args[0], it.args[1:])[0] for it in spy.call_args_list)


async def _works(engine, n):
    catalog = engine.runtime.catalog
    for name in ("done", "asking", "stuck"):
        await (await engine.start(name, {"n": n}, id=f"{name}{n}")).wait()
        await engine.runtime.transact(lambda db: db.query("update notices set due = due + 86400"), write=True)
    done, asking, stuck = f"done{n}", f"asking{n}", f"stuck{n}"
    await engine.run(asking).approve("m[12]", user=pages.USER)
    last = (await engine.audit(run=asking))[-20]
    reads = {
        "events": lambda store: event_views(store, inspection.head_of(store, done), n, 5),
        "last events": lambda store: feed.latest(store, catalog, cs.EventFilter(run=done), 5),
        "rare events": lambda store: feed.latest(store, catalog, cs.EventFilter(run=done, state="FAILED"), 5),
        "events of no node": lambda store: feed.latest(store, catalog, cs.EventFilter(run=done, node="m.none"), 5),
        "events of *t": lambda store: feed.latest(store, catalog, cs.EventFilter(run=done, node="*t"), 5),
        "counts": lambda store: inspection.item_counts(store, catalog, asking, "m", None),
        "folded": lambda store: inspection.run_view(store, catalog, asking, None, 0.0, folded=True),
        "flows": lambda store: stats.flow_stats(store, catalog, "done", 0.0, 1, nodes=False),
        "blocked in a flow": lambda store: bulk.find_blocked(store, "stuck", None, None, None, None, 5),
        "items": lambda store: inspection.item_views(store, catalog, done, "m", None, n - 10, 5),
        "succeeded": lambda store: inspection.item_views(store, catalog, done, "m", "SUCCEEDED", n - 10, 5),
        "succeeded among blocked": lambda store: inspection.item_views(store, catalog, asking, "m", "SUCCEEDED", 0, 5),
        "blocked items": lambda store: inspection.item_views(store, catalog, asking, "m", "BLOCKED", 0, 5),
        "last blocked": lambda store: inspection.item_views(store, catalog, asking, "m", "BLOCKED", n - 10, 5),
        "task": lambda store: inspection.task_detail(store, catalog, done, "m[50]", None),
        "inbox": lambda store: approvals.inbox(store, catalog, pages.USER, 5, 0.0),
        "blocked": lambda store: bulk.find_blocked(store, None, None, None, None, (stuck, f"m[{n - 20}]"), 5),
        "audit": lambda store: approvals.audit(store, {"run": asking}, 0.0, 1e18, (last.time, last.run, last.seq), 5),
        "audit of a task": lambda store: approvals.audit(store, {"run": asking, "task": "m[7]"}, 0, 1e18, None, 5),
        "audit of an actor": lambda store: approvals.audit(store, {"actor": "bo"}, 0.0, 1e18, None, 5),
        "notices": lambda store: NoticeStore(store.db).newest(None, None, 5),
        "notices of a run": lambda store: NoticeStore(store.db).newest(asking, None, 5),
        "due notices": lambda store: NoticeStore(store.db).next_due(["asking"]),
    }
    return {name: await engine.runtime.read(partial(_work, read=read)) for name, read in reads.items()}


async def test_a_page_costs_no_more_in_a_larger_run(db, monkeypatch):
    monkeypatch.setattr(feed, "FEW_EVENTS", 0)
    async with cs.Engine(db, flows=pages.FLOWS) as engine:
        small, large = await _works(engine, 100), await _works(engine, 600)
    assert {name: (small[name], work) for name, work in large.items() if work > 1.5 * small[name] + 60} == {}


async def test_succeeded_items_are_paged_across_the_lengths_of_their_numbers(db):
    async with cs.Engine(db, flows=pages.FLOWS) as engine:
        await (run := await engine.start("asking", {"n": 120})).wait()
        approved = [f"m[{n}]" for n in (0, 9, 10, 99, 100, 119)]
        for path in approved:
            await run.approve(path, user=pages.USER)
        for offset in range(8):
            page = await run.items("m", state="SUCCEEDED", offset=offset, limit=2)
            assert [item.path for item in page] == approved[offset : offset + 2]


async def test_blocked_items_are_paged_alike_from_both_ends(db):
    async with cs.Engine(db, flows=pages.FLOWS) as engine:
        await (run := await engine.start("asking", {"n": 14})).wait()
        for n in (2, 11):
            await run.approve(f"m[{n}]", user=pages.USER)
        blocked = [f"m[{n}]" for n in range(14) if n not in (2, 11)]
        for offset in range(14):
            page = await run.items("m", state="BLOCKED", offset=offset, limit=3)
            assert [item.path for item in page] == blocked[offset : offset + 3]


async def test_only_the_lifetimes_of_a_nodes_tasks_are_searched_for_its_events(db, monkeypatch):
    monkeypatch.setattr(feed, "FEW_EVENTS", 0)
    rare = call(safe("rare"), "${item}")
    body = {"branch": [{"when": "${item in [3, 150]}", "do": rare}, {"do": call(safe("usual"), "${item}")}]}
    async with cs.Engine(db) as engine:
        run = await engine.start(flow(m={"map": "${range(200)}", "concurrency": 4, "do": body}))
        await run.result()
        whole = await run.events()
        for node, tasks in (("m.none", ()), ("m[*][0]", ("m[3][0]", "m[150][0]"))):
            with patch.object(FeedStore, "_backwards", autospec=True, side_effect=FeedStore._backwards) as searches:
                found = await engine.events(cs.EventFilter(node=node))
            assert found == [event for event in whole if event.task in tasks] and len(found) == 3 * len(tasks)
            assert sum(call.args[3] - call.args[2] for call in searches.call_args_list) < len(whole) / 10


async def test_a_task_that_ends_early_in_a_long_commit_is_not_searched_for_in_the_rest(sqlite_url, monkeypatch):
    monkeypatch.setattr("callsheet.store.runs.LONG_COMMIT", 100)
    async with cs.Engine(sqlite_url, flows=pages.FLOWS) as engine:
        await (await engine.start("waiting", {"n": 100}, id="r")).wait()
        [(first, last)] = await engine.runtime.read(lambda store: FeedStore(store.db).lifetimes("r", ["first"], 10**6))
        assert first <= last == (await engine.events(cs.EventFilter(node="first")))[-1].seq < 10


async def test_an_event_in_a_rare_state_is_read_with_few_others(db, monkeypatch):
    monkeypatch.setattr(feed, "FEW_EVENTS", 0)
    each = {"wait": "go", "when": "${item % 100 != 50}"}
    async with cs.Engine(db) as engine:
        run = await engine.start(flow(m={"map": "${range(300)}", "concurrency": 300, "do": each}))
        await run.wait()
        with patch("callsheet.store.feed._holding", side_effect=_holding) as rows:
            found = await engine.events(cs.EventFilter(state="SKIPPED"))
        assert found == [event for event in await run.events() if event.target == "SKIPPED"] and len(found) == 3
        assert sum(len(json.loads(call.args[0])) for call in rows.call_args_list) < 100


async def test_events_far_back_are_found_without_reading_the_rows_between(db, monkeypatch):
    monkeypatch.setattr("callsheet.store.feed.EVENTS_PER_ROW", 32)
    backwards, rows = FeedStore._backwards, []

    def counted(*args):
        for row in backwards(*args):
            rows.append(row)
            yield row

    async with cs.Engine(db, flows=pages.FLOWS) as engine:
        await (run := await engine.start("waiting", {"n": 300})).wait()
        await run.cancel()
        await run.retry()
        await run.wait()
        whole = await run.events()
        monkeypatch.setattr(FeedStore, "_backwards", counted)
        assert (
            await engine.events(cs.EventFilter(state="READY"), limit=5)
            == [event for event in whole if event.target == "READY"][-5:]
        )
        assert len(rows) <= 2
        rows.clear()
        after = next(event.seq for event in whole if (event.task, event.target) == ("m[150]", "CANCELLED"))
        assert await run.events(after, 10) == whole[after : after + 10]
        assert len(rows) <= 12
        scattered = [event for event in whole if event.task in ("m[77]", "m[177]", "m[277]")]
        for limit in range(1, len(scattered) + 1):
            rows.clear()
            assert await engine.events(cs.EventFilter(node="m[*77]"), limit=limit) == scattered[-limit:]
        assert len(rows) <= len(scattered)
        rows.clear()
        cancelled = [event for event in scattered if event.target == "CANCELLED"]
        assert await engine.events(cs.EventFilter(node="m[*77]", state="CANCELLED")) == cancelled
        assert len(rows) == len(cancelled)


async def test_durations_hold_where_a_period_leaves_out_what_a_slow_clock_wrote(db):
    clock = Clock()
    async with cs.Engine(db, flows=pages.FLOWS, clock=clock) as engine:
        await (run := await engine.start("waiting", {"n": 2})).wait()
        since = clock() + 50
        for seconds, command in ((100, run.cancel), (-90, run.retry), (100, run.cancel)):
            clock.skip(seconds)
            await command()
            await run.wait()
        whole = [(it.seq, it.duration_ms) for it in await run.events() if it.task == "m[1]" and it.time >= since]
        found = await engine.events(cs.EventFilter(node="m[1]", since=since))
        assert [(it.seq, it.duration_ms) for it in found] == whole and len(whole) == 2


@pytest.mark.parametrize("few_events", [0, 500])
async def test_a_period_may_end_within_a_commit(db, monkeypatch, few_events):
    """A busy worker gathers decisions of several moments into one commit, whose row has the time of the last."""
    monkeypatch.setattr(feed, "FEW_EVENTS", few_events)

    def gather(db):
        entries = RunStore(db).events("r")
        db.query("delete from events")
        db.insert([(LONG_EVENTS, list(in_rows("r", entries)))])

    async with cs.Engine(db, flows=pages.FLOWS) as engine:
        await (run := await engine.start("waiting", {"n": 2}, id="r")).wait()
        for command in (run.cancel, run.retry, run.cancel):
            await command()
            await run.wait()
        await engine.runtime.transact(gather, write=True)
        whole = await run.events()
        for until in {event.time for event in whole}:
            for more in ({}, {"node": "m[*]"}, {"node": "m[1]"}, {"state": "BLOCKED"}):
                wanted = cs.EventFilter(until=until, **more)
                matching = [event for event in whole if wanted.admits(event.time, event.task, event.target)]
                assert await engine.events(wanted, limit=3) == matching[-3:]


async def test_a_runs_events_are_found_by_time_after_its_clock_went_back(db):
    clock = Clock()
    async with cs.Engine(db, flows=pages.FLOWS, clock=clock) as engine:
        await (run := await engine.start("waiting", {"n": 2}, id="r")).wait()
        between = clock() - 500
        clock.skip(-1000)
        await run.cancel()
        await run.wait()
        later, earlier = [await engine.events(cs.EventFilter(run="r", **{end: between})) for end in ("since", "until")]
        assert later and earlier and later + earlier == await run.events()


async def test_a_retried_attempt_is_timed_from_its_own_start_after_a_slow_clocks_commit(db):
    async with cs.Engine(db) as engine:
        run = await engine.start(flow(a=call(safe("flaky", cs.Transient("busy")))))
        await run.result()
        whole = await run.events()
        restart = [event.seq for event in whole if (event.task, event.type) == ("a", "start")][1]
        await engine.runtime.transact(
            lambda db: db.query("update events set time = 0 where seq < ?", restart), write=True
        )
        assert await run.events(restart) == whole[restart:]


async def test_spans_hold_through_many_rounds_by_clocks_that_disagree(db):
    clock = Clock()
    async with cs.Engine(db, flows=pages.FLOWS, clock=clock) as engine:
        await (run := await engine.start("waiting", {"n": 2})).wait()
        for seconds in (100, -90, 50, -70) * 3:
            await run.cancel()
            clock.skip(seconds)
            await run.retry()
            await run.wait()
        whole = await run.events()
        assert [(await run.events(after, 1))[0] for after in range(len(whole))] == whole
        assert max(len(event.payload.get("past_rounds", ())) for event in whole) == 8


async def test_the_inbox_has_the_oldest_in_which_it_is_ones_turn(db):
    crowd, clock = [f"person-number-{n}" for n in range(100)], Clock()
    asked = {"ann": ["ann"], "Ann": ["Ann"], "anna": ["anna"], "anyone": None, "crowd": crowd, "both": ["bo", "ann"]}
    async with cs.Engine(db, clock=clock) as engine:

        async def inbox(user, limit=10):
            return [each.run for each in await engine.inbox(user, limit)]

        for id, approvers in asked.items():
            clock.skip(1)
            approval = {"show": id} | ({"approvers": approvers} if approvers else {})
            await (await engine.start(flow(name=id.lower(), ok={"approval": approval}), id=id)).wait()
        assert await inbox("ann") == ["ann", "anyone", "both"]
        assert await inbox("ann", 2) == ["ann", "anyone"]
        assert await inbox("bo", 2) == ["anyone", "both"]
        assert await inbox(crowd[-1]) == ["anyone", "crowd"]
        assert [each.show for each in await engine.inbox(None)] == list(asked)
        await engine.run("ann").transfer("ok", to="bo", user="ann")
        assert (await inbox("ann"), await inbox("bo", 1)) == (["anyone", "both"], ["ann"])


async def test_blocked_tasks_and_audit_records_page_across_runs(db):
    async with served(db, flows=pages.FLOWS) as server:
        engine = server.engine
        for id in ("b", "a"):
            await (await engine.start("stuck", {"n": 12}, id=id)).wait()
            await (await engine.start("asking", {"n": 5}, id=f"ask-{id}")).wait()
        listed, query = [], {}
        while True:
            page = await server.get("/api/blocked", limit=5, **query)
            listed += [(task["run"], task["task"]) for task in page["tasks"]]
            if (query := {"cursor": page["next"]})["cursor"] is None:
                break
        assert listed == [(id, f"m[{n}]") for id in "ab" for n in range(12)]
        assert [it.task for it in await engine.blocked(run="b", task="m[1*]", limit=2)] == ["m[1]", "m[10]"]
        assert await engine.blocked(task="M[1]") == await engine.blocked(flow="asking") == []
        assert (await server.call("GET", "/api/blocked?cursor=x")).status_code == 422
        items = await server.get("/api/runs/a/items", path="m", state="blocked", offset=10)
        assert [task["path"] for task in items["tasks"]] == ["m[10]", "m[11]"]
        for filters in ({}, {"run": "ask-a"}, {"flow": "asking"}):
            whole = await engine.audit(**filters)
            assert len(whole) > 4 and await engine.audit(**filters, after=whole[1], limit=2) == whole[2:4]


async def test_the_inbox_pages_while_approvals_are_answered(db):
    async with served(db, flows=pages.FLOWS) as server:
        engine = server.engine
        for id in ("b 1", "a"):
            await (await engine.start("asking", {"n": 12}, id=id)).wait()
        whole = await engine.inbox(pages.USER)
        assert len(whole) == 24 and await engine.inbox(pages.USER, 5, after=whole[9]) == whole[10:15]
        await server.add_user(pages.USER, "approver")
        assert len((await server.get("/api/inbox", user=pages.USER, limit=5))["next"]) > 0
        listed, query = [], {}
        while True:
            page = await server.get("/api/approvals", limit=6, **query)
            listed += [(each["run"], each["task"]) for each in page["approvals"]]
            if (query := {"cursor": page["next"]})["cursor"] is None:
                break
            await engine.run(listed[-1][0]).approve(listed[-1][1], user=pages.USER)
        assert listed == [(each.run, each.task) for each in whole]
        for cursor in ("x", cursor_at(1.0, "a"), cursor_at(float("nan"), "001am")):
            assert (await server.call("GET", f"/api/approvals?cursor={cursor}")).status_code == 422


async def test_a_folded_view_counts_the_waits_that_it_leaves_out(db):
    async with served(db, flows=pages.FLOWS) as server:
        whole = await (await server.engine.start("waiting", {"n": 70}, id="r")).settled()
        folded = await server.get("/api/runs/r", folded=True)
    assert [wait["task"] for wait in folded["waiting"]] == [f"m[{n}]" for n in range(inspection.MOST_WAITS)]
    assert (folded["more_waiting"], folded["status"]) == (70 - inspection.MOST_WAITS, whole.status)


async def test_small_reads_go_on_while_every_long_one_is_held(db, monkeypatch):
    monkeypatch.setattr(readers, "LARGE_RUN", 20)
    entered, release, interval = threading.Semaphore(0), threading.Event(), sys.getswitchinterval()

    def held(*_, **__):
        entered.release()
        assert release.wait(30)
        return sys.getswitchinterval()

    monkeypatch.setattr("callsheet.operations.entry.export", held)
    async with cs.Engine(db, flows=pages.FLOWS) as engine:
        large, small = [await engine.start("done", {"n": n}) for n in (20, 1)]
        await large.wait()
        exports = asyncio.gather(*(engine.export(large.id) for _ in range(2 * SIZE)))
        try:
            for _ in range(SIZE):
                assert await asyncio.to_thread(entered.acquire, timeout=30)
            assert (await small.settled()).state == "SUCCEEDED"
            assert (await large.task("m[3]")).output == 3
            assert len(await large.events(limit=2)) == len(await engine.runs()) == 2
        finally:
            release.set()
        assert set(await exports) == {interval}  # the process is the application's


async def test_the_console_counts_the_nodes_in_a_large_runs_items_as_a_long_read(sqlite_url, monkeypatch):
    monkeypatch.setattr(readers, "LARGE_RUN", 5)
    async with served(sqlite_url, flows=pages.FLOWS) as server:
        for name, input, is_long in (("asking", {"n": 3}, False), ("reading", {"n": 3, "rows": [*"abc"]}, True)):
            await (await server.engine.start(name, input, id=name)).wait()
            with patch("callsheet.process.giving_way.fewer_full_collections") as long_read:
                first = (await server.call("GET", f"/console/run?id={name}")).text
                assert not long_read.called and ("Not counted yet" in first) == is_long
                whole = (await server.call("GET", f"/console/run?id={name}&whole=true")).text
            assert long_read.called == is_long and "Not counted yet" not in whole and "3 blocked" in whole
            assert ("3 running" if is_long else "3 blocked") in first


async def test_a_mistyped_path_does_not_load_a_large_run(sqlite_url, monkeypatch):
    monkeypatch.setattr(inspection, "LARGE_RUN", 20)
    async with cs.Engine(sqlite_url, flows=pages.FLOWS) as engine:
        run = await engine.start("done", {"n": 20})
        await run.wait()
        monkeypatch.setattr(RunStore, "tasks_below", lambda *_: pytest.fail("It read every task."))
        for read in (run.task, run.items):
            with pytest.raises(cs.NotFound, match="Did you mean 'first'"):
                await read("firts")


@pytest.mark.parametrize(
    ("writers", "undone_by", "listed", "has_more"),
    [(0, None, 0, False), (3, None, 3, False), (10, None, 3, True), (10, "item", 0, False), (10, "map", 0, False)],
)
async def test_a_folded_view_lists_the_first_standing_writes(db, monkeypatch, writers, undone_by, listed, has_more):
    """Only where a container has undone them does it take a search of the whole run."""
    monkeypatch.setattr(inspection, "MOST_WRITES", 3)
    monkeypatch.setattr(inspection, "LARGE_RUN", 20)
    undoing = {undone_by: {"compensate": call(scripted("unsend"), 0)}}
    send = call(scripted("send"), "${item}", when=f"${{item >= {10 - writers}}}") | undoing.get("item", {})
    each = {"map": "${range(10)}", "do": send} | undoing.get("map", {})
    async with cs.Engine(db) as engine:
        run = await engine.start(flow(first=call(scripted("open"), 0), m=each, hold={"wait": "go", "after": ["m"]}))
        await run.wait()
        await run.cancel()
        await run.wait()
        with (
            patch.object(engine.runtime, "read_at_length", wraps=engine.runtime.read_at_length) as long_reads,
            patch.object(inspection, "load", wraps=inspection.load) as loads,
        ):
            view = await run.show(folded=True)
    assert {note.task for note in view.standing} == {"first", *(f"m[{10 - writers + n}]" for n in range(listed))}
    assert view.more_standing == has_more and long_reads.called == loads.called == (undone_by == "map")


async def test_the_console_says_that_more_writes_stand_than_it_has_read(sqlite_url, monkeypatch):
    monkeypatch.setattr(inspection, "MOST_WRITES", 3)
    async with served(sqlite_url, flows=pages.FLOWS) as server:
        await (run := await server.engine.start("sending", {"n": 5}, id="r")).wait()
        await run.cancel()
        assert "Writes that were not undone: 3+" in (await server.call("GET", "/console/run?id=r")).text


async def test_an_export_has_the_logs_in_the_order_of_their_attempts(db):
    def say(word):
        logging.getLogger("steps").warning("%s begins", word)
        logging.getLogger("steps").warning("%s ends", word)

    step = safe("say", then=say)
    async with cs.Engine(db) as engine:
        run = await engine.start(flow(z=call(step, "z"), a=call(step, "a", after=["z"])))
        await run.result()
        logs = (await engine.export(run.id))["logs"]
    assert [record["message"] for record in logs] == ["z begins", "z ends", "a begins", "a ends"]


async def test_the_longest_paths_and_names_fit_in_the_indexes(postgres_url):
    """PostgreSQL limits an entry's size once it is compressed, so these are random."""
    random = Random(0)

    def name(size):
        return "".join(chr(random.randrange(0x4E00, 0x9FA0)) for _ in range(size))

    user, names = name(200), [name(190) for _ in range(3)]
    nodes = {names[2]: {"map": [1, 2], "do": {"approval": {"show": 1, "approvers": [user]}}}}
    for outer in (names[1], names[0]):
        nodes = {outer: {"nodes": nodes}}
    async with cs.Engine(postgres_url) as engine:
        run = await engine.start(flow(**nodes), id=name(200))
        assert (await run.settled()).waiting[0].reason == "approval"
        items = [task.path for task in await run.items(".".join(names), state="BLOCKED")]
        assert len(items) == 2 and [each.task for each in await engine.inbox(user)] == items


async def test_a_look_at_an_item_of_a_long_list_does_not_work_the_list_out(sqlite_url, monkeypatch):
    monkeypatch.setattr("callsheet.core.kinds.map._LONG_LIST", 40)
    async with cs.Engine(sqlite_url, flows=pages.FLOWS) as engine:
        run = await engine.start("done", {"n": 70})
        await run.wait()
        monkeypatch.setattr("callsheet.core.scope.map_memo", lambda *_: pytest.fail("It worked out every item."))
        assert (await run.task("m[69]")).inputs == {"n": 69}


async def test_a_map_that_opens_over_many_commits_is_not_loaded_for_each(sqlite_url, monkeypatch):
    monkeypatch.setattr("callsheet.core.lifecycle.MOST_EVENTS", 20)
    with patch.object(RunStore, "open_tasks", autospec=True, side_effect=RunStore.open_tasks) as loads:
        async with cs.Engine(sqlite_url, flows=pages.FLOWS) as engine:
            assert await (await engine.start("waiting", {"n": 200})).wait() == "BLOCKED"
    assert loads.call_count <= 3


async def test_changing_the_approvers_of_a_past_moment_does_not_change_the_next_read(sqlite_url):
    async with cs.Engine(sqlite_url) as engine:
        run = await engine.start(flow(ok={"approval": {"show": 1, "approvers": ["ann"]}}))
        at = (await run.settled()).seq
        for _ in range(2 * SIZE):
            assert (await run.show(at)).waiting[0].approvers.pop() == "ann"


async def test_changing_a_value_from_a_past_moment_does_not_change_the_next_read(sqlite_url):
    async with cs.Engine(sqlite_url) as engine:
        await (run := await engine.start(flow("${b}", a={"set": [1]}, b=call(safe("echo"), "${a}")))).wait()
        at = (await run.show()).seq
        for _ in range(2 * SIZE):
            view, detail = await run.show(at), await run.task("b", at)
            for value in (view.output, view.tasks[0].output, detail.output, detail.inputs["value"]):
                assert value == [1]
            for value in (view.output, view.tasks[0].output, detail.output, detail.inputs["value"]):
                value.append(2)
