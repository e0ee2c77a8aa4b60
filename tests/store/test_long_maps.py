"""What a long map keeps, so that an answer or a look need not go through all its items."""

from unittest.mock import patch

import pytest

import callsheet as cs
from bench import pages
from callsheet.core import scope
from callsheet.core.remembered import LARGE_VALUE, MOST_REMEMBERED, Remembered
from callsheet.core.run import Run
from callsheet.flow.define import define
from callsheet.reading.views import Usage
from callsheet.store.items import ItemStore
from callsheet.store.runs import RunStore
from tests.server.rig import served
from tests.support.flows import Gate, call, flow, safe


@pytest.fixture
def bodies(monkeypatch):
    """The size of each payload that is read."""
    sizes, payloads = [], RunStore.payloads

    def read(*args):
        found = payloads(*args)
        sizes.extend(map(len, found.values()))
        return found

    monkeypatch.setattr(RunStore, "payloads", read)
    return sizes


@pytest.mark.parametrize("source", ["input", "made"])
async def test_answers_decode_a_large_value_once(sqlite_url, bodies, source):
    body = {"ok": {"approval": {"show": "${item}"}}, "then": {"set": f"${{{source}.title}}", "after": ["ok"]}}
    nodes = {"made": {"set": "${input}"}, "m": {"map": f"${{{source}.rows}}", "concurrency": 99, "do": {"nodes": body}}}
    spec = {"flow": "f", "input": {"title": "str", "rows": "list[str]"}, "nodes": nodes}
    async with cs.Engine(sqlite_url, flows=[define(spec, steps={})]) as engine:
        for title in ("one", "two"):
            run = await engine.start("f", {"title": title, "rows": ["x" * (LARGE_VALUE // 40)] * 40})
            await run.wait()
            bodies.clear()
            for n in range(5):
                await run.approve(f"m[{n}].ok", user="ann")
            assert sum(size > LARGE_VALUE for size in bodies) == 1
            assert (await run.task("m[4].then")).output == title


async def test_answers_work_out_a_sub_flows_input_once_while_what_it_reads_stays_the_same(sqlite_url):
    body = {"ok": {"approval": {"show": "${item}"}}, "then": {"set": "${input.title}", "after": ["ok"]}}
    each = {"map": "${range(3)}", "do": {"nodes": body}}
    inner = flow(name="inner", top={"input": {"title": "int", "rows": "list[str]"}}, m=each)
    outer = flow(
        flows=[inner],
        top={"input": {"rows": "list[str]"}},
        title=call(safe("title", 1, 2, returns=int), 0),
        sub={"flow": "inner", "with": {"title": "${title}", "rows": "${input.rows}"}},
        last={"approval": {"send_back_to": ["title"]}, "after": ["sub"]},
    )
    async with cs.Engine(sqlite_url) as engine:
        run = await engine.start(outer, {"rows": ["x" * LARGE_VALUE]})
        for round in (1, 2):
            await run.wait()
            with patch.object(scope, "passed_input", side_effect=AssertionError("It was worked out again.")):
                for n in range(3):
                    await run.approve(f"sub.m[{n}].ok", user="ann", round=round)
            assert (await run.task("sub.m[2].then")).output == round
            if round == 1:
                await run.send_back("last", user="ann", to="title")


def test_only_the_latest_used_large_values_are_remembered():
    remembered = Remembered()
    for key, size in {"small": 1, "huge": MOST_REMEMBERED + 1}.items():
        remembered.offer(key, key, size)
    for key in "abc":
        remembered.get("a")
        remembered.offer(key, key, MOST_REMEMBERED // 2)
    assert list(map(remembered.get, ("small", "huge", *"abc"))) == [None, None, "a", None, "c"]


async def test_a_reply_passes_the_input_on_without_decoding_it(sqlite_url):
    given = {"n": 2, "rows": ['a "b" é', "c"]}
    async with served(sqlite_url, flows=pages.FLOWS) as server:
        await (run := await server.engine.start("reading", given, id="r")).wait()
        with patch.object(Run, "read", autospec=True, side_effect=Run.read) as reads:
            reply = (await server.post("/api/runs/r/pause")).json()
        assert reply == (await run.show(folded=True)).to_json() and reply["input"] == given
        assert all(each.args[1] != each.args[0].head.input for each in reads.call_args_list)


async def test_a_map_that_is_loaded_again_reads_its_items_by_the_page(sqlite_url, bodies, monkeypatch):
    monkeypatch.setattr("callsheet.core.kinds.map._LONG_LIST", 40)
    each = {"map": "${range(1000, 1200)}", "do": call(safe("echo", then=lambda n: n), "${item}")}
    async with cs.Engine(sqlite_url, worker=False) as engine:
        await engine.start(definition := flow("${m}", m=each), id="r")
    async with cs.Engine(sqlite_url, flows=[definition]) as engine:
        assert await engine.run("r").result() == list(range(1000, 1200))
    assert 0 < sum(size > 100 for size in bodies) < 20


async def test_a_long_map_keeps_the_sum_of_its_items_usage(db, monkeypatch):
    monkeypatch.setattr("callsheet.core.kinds.map._LONG_LIST", 2)
    broken = {7}

    def spend(n):
        cs.context().report_usage(model_calls=1, input_tokens=n, cost=0.25)
        if n in broken:
            raise cs.Permanent("No.")

    inner = {"map": "${range(3 * item, 3 * item + 3)}", "as": "n", "do": call(safe("spend", then=spend), "${n}")}
    async with cs.Engine(db) as engine:
        run = await engine.start(flow(m={"map": "${range(4)}", "concurrency": 1, "do": inner}))
        assert await run.wait() == "FAILED"
        with patch.object(ItemStore, "_usage", autospec=True, side_effect=ItemStore._usage) as sums:
            assert (await run.show(folded=True)).usage == (spent := (await run.show()).usage)
        assert spent.model_calls > 6
        assert {start for each in sums.call_args_list for start, _ in each.args[1]} == {"m[2]", "m[2][1]"}
        broken.clear()
        fork = await run.fork("m[2][1]")
        await run.retry()
        for each in (run, fork):
            assert await each.wait() == "SUCCEEDED"
            assert (await each.show(folded=True)).usage == (await each.show()).usage != spent
        with patch.object(ItemStore, "_usage", side_effect=AssertionError("It summed the items.")):
            await fork.show(folded=True)
            await run.show(folded=True)
        with patch.object(ItemStore, "_numbers", side_effect=AssertionError("It listed the items.")):
            for each in (run, fork):
                assert (await each.show(folded=True)).tasks[0].items == {"SUCCEEDED": 4}


async def test_a_fork_with_a_shorter_list_counts_none_of_the_items_beyond_it(sqlite_url, monkeypatch):
    monkeypatch.setattr("callsheet.core.kinds.map._LONG_LIST", 1)
    gate = Gate()
    each = {"map": "${range(input.n)}", "concurrency": 1, "do": call(safe("echo", 0, 1, 2, 3, gate), "${item}")}
    async with cs.Engine(sqlite_url) as engine:
        run = await engine.start(flow(top={"input": {"n": "int"}}, m=each), {"n": 5})
        await gate.reached()
        await (fork := await run.fork("m", input={"n": 2})).wait()
        gate.open()
        assert (await fork.show(folded=True)).tasks[0].items == {"SUCCEEDED": 2}


async def test_the_items_of_a_half_retried_map_and_of_a_kept_one_are_not_listed(sqlite_url):
    each = {"map": "${range(9)}", "concurrency": 2, "do": {"wait": "go"}}
    async with cs.Engine(sqlite_url) as engine:
        await (run := await engine.start(flow(m=each, last={"set": 1, "after": ["m"]}))).wait()

        async def counts(run):
            await run.wait()
            with patch.object(ItemStore, "_numbers", side_effect=AssertionError("It listed the items.")):
                return (await run.show(folded=True)).tasks[0].items

        for _ in range(3):
            await run.signal("go")
        await run.cancel()
        await run.retry()
        assert await counts(run) == {"BLOCKED": 2, "SUCCEEDED": 3}
        for _ in range(6):
            await run.signal("go")
        assert await counts(await run.fork("last")) == {"SUCCEEDED": 9}


async def test_a_step_that_changes_its_arguments_leaves_a_remembered_value_alone(sqlite_url):
    step = safe("spoil", then=lambda rows: rows.pop() and len(rows))
    body = {"go": {"wait": "go"}, "then": call(step, "${input.rows}", after=["go"])}
    definition = flow(top={"input": {"rows": "list[str]"}}, m={"map": [1, 2, 3], "do": {"nodes": body}})
    async with cs.Engine(sqlite_url) as engine:
        await (run := await engine.start(definition, {"rows": ["x" * LARGE_VALUE] * 3})).wait()
        for n in range(3):
            await run.signal("go")
            await run.wait()
            assert (await run.task(f"m[{n}].then")).output == 2


async def test_kept_usage_is_right_after_attempts_send_backs_and_restarts(sqlite_url, monkeypatch):
    monkeypatch.setattr("callsheet.core.kinds.map._LONG_LIST", 2)
    calls = []

    def spend(n):
        cs.context().report_usage(model_calls=1, output_tokens=n, cost=0.25)
        calls.append(n)
        if calls.count(n) == 1:
            raise ConnectionError

    draft = call(safe("spend", then=spend), "${item}", retry={"max": 2, "delay": 0})
    item = {"nodes": {"draft": draft, "ok": {"approval": {"send_back_to": ["draft"]}, "after": ["draft"]}}}
    last = {"approval": {"send_back_to": ["m"]}, "after": ["m"]}
    definition = flow(m={"map": "${range(3)}", "do": item}, last=last)
    answers = [
        lambda run: run.send_back("m[1].ok", user="ann", to="draft"),
        *(lambda run, n=n: run.approve(f"m[{n}].ok", user="ann", round=1 + (n == 1)) for n in range(3)),
        lambda run: run.send_back("last", user="ann", to="m"),
    ]
    for answer in answers:
        async with cs.Engine(sqlite_url) as engine:
            await (run := await engine.start(definition, id="r")).wait()
            await answer(run)
            await run.wait()
            spent = Usage(len(calls), 0, sum(calls), len(calls) / 4)
            assert (await run.show(folded=True)).usage == (await run.show()).usage == spent
    assert len(calls) == 10
