from collections import Counter
from dataclasses import replace

import pytest

import callsheet as cs
from callsheet.reading import stats
from tests.support.flows import Clock, call, flow, safe


def spend(value):
    cs.context().report_usage(model_calls=1, input_tokens=10, output_tokens=2, cost=0.5)
    if value == "bad":
        raise cs.Permanent("bad")
    if value == "flaky" and cs.context().attempt == 1:
        raise cs.Transient("again")
    return value


def mapping(items, name="f", **keys):
    return flow(name=name, m={"map": items, "do": {"nodes": {"s": call(safe("s", then=spend), "${item}")}, **keys}})


async def test_stats_by_flow_and_node(db, monkeypatch):
    clock = Clock()
    async with cs.Engine(db, clock=clock) as engine:
        await (await engine.start(mapping(["bad"]))).wait()
        clock.skip(1000)
        await (await engine.start(mapping(["a", "flaky", "b"]))).wait()
        await (await engine.start(flow(name="other", nap={"sleep": 40}), id="nap")).show()
        clock.skip(50, engine)
        await engine.run("nap").result()
        whole, other = await engine.stats()
        (recent,) = await engine.stats("f", since=clock() - 500)
        (sampled,) = await engine.stats("f", sample=1)
        monkeypatch.setattr(stats, "MOST_EVENTS", 5)
        assert [each.sampled for each in await engine.stats()] == [1, 1]
        assert await engine.stats("absent") == []
    assert (whole.runs, whole.states, whole.success_rate) == (2, {"FAILED": 1, "SUCCEEDED": 1}, 0.5)
    step = {node.node: node for node in whole.nodes}["m[*].s"]
    assert (step.tasks, step.success_rate, step.retries, step.usage.input_tokens) == (4, 0.75, 1, 50)
    assert (whole.retries, whole.usage.cost) == (1, 2.5)
    assert (other.p50, other.nodes[0].p99) == pytest.approx((50, 50), abs=5)
    assert (recent.runs, recent.success_rate, recent.usage.cost) == (1, 1.0, 2.0)
    assert (sampled.runs, sampled.sampled, sampled.usage.cost) == (2, 1, 2.0)


def test_percentiles_are_by_nearest_rank():
    assert stats._percentiles(range(200, 0, -1)) == (100, 198)
    assert stats._percentiles([]) == (None, None)


async def test_a_folded_view_counts_items_and_agrees_with_the_whole(db):
    items = ["a"] * 11 + ["bad", "b"]
    async with cs.Engine(db) as engine:
        run = await engine.start(mapping(items, on_failure="skip"))
        whole, folded = await run.settled(), await run.show(folded=True)
        page = await run.items("m", state="succeeded", offset=9, limit=2)
        detail = await run.task("m[11].s")
        with pytest.raises(cs.NotFound, match="no task 'm\\[13\\]'"):
            await run.task("m[13]")
    assert [task.path for task in folded.tasks] == ["m", "m[11]", "m[11].s"]
    assert folded.tasks[0].items == {"SUCCEEDED": 12, "SKIPPED": 1}
    assert (folded.usage, folded.notes, folded.output) == (whole.usage, whole.notes, whole.output)
    assert folded.usage.cost == 6.5 == sum(task.usage.cost for task in folded.tasks if task.usage)
    assert [task.path for task in page] == ["m[9]", "m[9].s", "m[10]", "m[10].s"]
    assert (detail.inputs, detail.attempts[0].usage.cost) == ({"value": "bad"}, 0.5)
    assert detail.task in whole.tasks


async def test_a_folded_past_agrees_with_the_whole_past_and_at_its_end_with_the_present(db):
    async with cs.Engine(db) as engine:
        run = await engine.start(mapping(["a", "bad", "b"], on_failure="skip"))
        last = (await run.settled()).seq
        for at in range(1, last + 1):
            whole, folded = await run.show(at), await run.show(at, folded=True)
            assert (folded.state, folded.usage, folded.notes) == (whole.state, whole.usage, whole.notes)
            if whole.tasks:
                items = [task for task in whole.tasks if task.parent == "m"]
                assert (folded.tasks[0].items or {}) == Counter(item.state for item in items)
                assert [task.path for task in await run.items("m", at=at)] == [task.path for task in whole.tasks[1:]]
        assert [replace(task, output=None) for task in folded.tasks] == (await run.show(folded=True)).tasks
        assert [task.path for task in await run.items("m", state="succeeded", offset=1, at=last)] == ["m[2]", "m[2].s"]
