import asyncio
from collections import Counter

import pytest
from taskiq import InMemoryBroker

import callsheet as cs
from callsheet.config import Config
from callsheet.store.runs import RunStore
from tests.support.flows import Gate, assert_log_gives_snapshot, call, ended, flow, reasons, safe, scripted, until


def where(_):
    return cs.context().deps


def mapped(step, count, concurrency, **keys):
    return {"map": f"${{range({count})}}", "concurrency": concurrency, "do": call(step, "${item}", queue="q", **keys)}


async def test_with_no_broker_a_queued_node_runs_in_the_worker(fleet):
    f = flow("${a}", a=call(scripted("a", then=where), queue="q"))
    async with fleet.worker(f, broker=None) as worker:
        assert await (await worker.start(f)).result() == "worker"


async def test_work_passes_between_a_worker_and_two_queues(fleet, only_messages):
    step = scripted("s", then=lambda value: [*value, where(value)])
    f = flow(
        "${e}",
        a=call(step, []),
        b=call(step, "${a}", queue="q"),
        c=call(step, "${b}", queue="q"),
        d=call(step, "${c}", queue="gpu"),
        e=call(step, "${d}"),
    )
    async with fleet.worker(f) as worker, fleet.executor(f), fleet.executor(f, name="gpu", queues=["other", "gpu"]):
        run = await worker.start(f)
        assert await run.result() == ["worker", "executor", "executor", "gpu", "worker"]
        await assert_log_gives_snapshot(run)
        left = "select run from pointers union all select run from remote_claims"
        assert await worker.runtime.read(lambda store: store.db.query(left)) == []


async def test_any_taskiq_broker_can_be_passed_in(fleet, only_messages):
    f, fleet.broker = flow("${a}", a=call(scripted("a", then=where), queue="q")), InMemoryBroker()
    async with fleet.executor(f), fleet.worker(f) as worker:
        assert await (await worker.start(f)).result() == "executor"


async def test_a_failed_attempt_is_tried_again_on_the_queue(fleet):
    f = flow("${a}", a=call(safe("a", cs.Transient("busy"), then=where), queue="q"))
    async with fleet.worker(f) as worker, fleet.executor(f):
        assert await (await worker.start(f)).result() == "executor"


async def test_a_map_spreads_and_its_items_are_read_once_by_each_executor(fleet, monkeypatch):
    both, seen, large_reads, payloads = asyncio.Event(), Counter(), [], RunStore.payloads

    async def meet(value):
        seen[where(value)] += 1
        if len(seen) == 2:
            both.set()
        await both.wait()
        return value[0]

    def counted(*args):
        found = payloads(*args)
        large_reads.extend(body for body in found.values() if len(body) > 10_000)
        return found

    monkeypatch.setattr(RunStore, "payloads", counted)
    monkeypatch.setattr("callsheet.runtime.fleet.executor.HEAD_START", 2.0)
    node = mapped(scripted("s", then=meet), 0, 8) | {"map": "${input.items}"}
    f = flow("${m}", m=node, top={"input": {"items": "list"}})
    async with fleet.worker(f) as worker, fleet.executor(f, name="one"), fleet.executor(f, name="two"):
        run = await worker.start(f, {"items": [[n, "x" * 100] for n in range(200)]})
        assert await run.result() == list(range(200))
        assert len(large_reads) <= 2 and sum(seen.values()) == 200


async def test_items_with_local_and_queued_steps(fleet):
    step = scripted("s", then=lambda value: value + 1)
    body = {"nodes": {"a": call(step, "${item}"), "b": call(step, "${a}", queue="q"), "c": call(step, "${b}")}}
    f = flow("${m}", m={"map": "${range(30)}", "concurrency": 6, "do": body | {"output": "${c}"}})
    async with fleet.worker(f) as worker, fleet.executor(f), fleet.executor(f):
        run = await worker.start(f)
        assert await run.result() == list(range(3, 33)) and len(step.calls) == 90
        await assert_log_gives_snapshot(run)


@pytest.mark.parametrize(("limit", "capacity", "most"), [({"concurrency": 3}, 100, 3), ({}, 1, 2)])
async def test_limits_hold_across_executors(fleet, limit, capacity, most):
    busy, peaks = set(), []

    async def work(value):
        busy.add(key := (cs.context().run_id, value))
        peaks.append(len(busy))
        await asyncio.sleep(0.003)
        busy.remove(key)

    f = flow(m=mapped(scripted("s", then=work), 5, 5))
    options = {"config": Config.parse({"resources": {"step:s": limit}}), "concurrency": capacity}
    async with fleet.worker(f) as worker, fleet.executor(f, **options), fleet.executor(f, **options):
        for run in await worker.start_many(f, dict.fromkeys("abcd")):
            await run.result()
    assert len(peaks) == 20 and max(peaks) <= most


async def test_cancel_reaches_remote_work_by_a_hint(fleet, monkeypatch):
    monkeypatch.setattr("callsheet.runtime.fleet.executor.CHECK_SECONDS", 1e6)
    monkeypatch.setattr("callsheet.runtime.fleet.worker.REPUBLISH_SECONDS", 1e6)
    gate = Gate()
    f = flow(a=call(safe("a", gate), queue="q"))
    async with fleet.worker(f) as worker, fleet.executor(f), fleet.worker(worker=False) as client:
        run = await worker.start(f)
        await gate.reached()
        await client.run(run.id).cancel()
        await asyncio.wait_for(gate.interrupted.wait(), 10)
        assert (await ended(run)).state == "CANCELLED"


async def test_show_names_a_queue_that_no_executor_can_serve(fleet):
    needed = flow("${a}", a=call(scripted("a", then=where), queue="q"))
    lacking = flow("${a}", a=call(scripted("other"), queue="q"))
    async with fleet.worker(worker=False) as client:
        run = await client.start(needed)
        async with fleet.worker(lacking):  # a worker need not have the step
            view = await until(run, lambda view: reasons(view) == {"a": "queue"})
            assert view.status == "a waits for queue 'q', which has no live executor."
            assert view.waiting[0].command == "callsheet executor FLOW --queue=q"
            async with fleet.executor(lacking, name="lacking"):
                await until(run, lambda view: "that can run 'a'" in view.status)
                async with fleet.executor(needed, name="able"):
                    assert await run.result() == "able"


async def test_an_executor_that_leaves_hands_back_idempotent_work(fleet):
    gate = Gate()
    f = flow("${a}", a=call(safe("a", gate, then=where), queue="q"))
    async with fleet.worker(f) as worker:
        async with fleet.executor(f):
            run = await worker.start(f)
            await gate.reached()
        async with fleet.executor(f, name="next"):
            assert await run.result() == "next"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"queues": ["q"]}, "needs a broker"),
        ({"broker": "redis://127.0.0.1:1", "queues": "q"}, "list of names"),
        ({"broker": "redis://127.0.0.1:1", "queues": ["q"], "concurrency": 0}, "from 1"),
        ({"broker": "amqp://127.0.0.1"}, "redis://HOST"),
        ({"broker": 5}, "Taskiq broker"),
    ],
)
async def test_bad_settings_are_refused(sqlite_url, options, words):
    with pytest.raises(cs.Refused, match=words):
        async with cs.Engine(sqlite_url, **options):
            pass
