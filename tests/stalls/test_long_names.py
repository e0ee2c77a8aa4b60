"""Names, paths and nests that could not be stored or walked."""

import random
import string
from importlib import import_module

import pytest

import callsheet as cs
from callsheet.flow.checker.sizes import MAX_LEVELS, MAX_PATH_BYTES
from callsheet.flow.faults import FlowError
from tests.support.flows import call, flow, safe, scripted

LONG = "n" * 201


@cs.step(idempotent=True)
async def same(x: int) -> int:
    return x


def nest(levels):
    def around(inner, name):
        @cs.flow(name=name)
        def outer(x: int) -> int:
            return inner(x)

        return outer

    inner = same
    for level in range(levels):
        inner = around(inner, f"f{level}")
    return inner


async def test_the_deepest_nest_of_python_sub_flows_runs_and_one_more_is_refused(sqlite_url):
    deepest = nest(MAX_LEVELS)
    async with cs.Engine(sqlite_url) as engine:
        run = await engine.start(deepest, {"x": 1})
        assert await run.result() == 1
        assert await (await run.fork((await run.show()).tasks[-1].path)).result() == 1
        assert await engine.export(run.id)
    with pytest.raises(FlowError, match="nests more than 100 levels"):
        flow(a={"flow": deepest.name, "with": {"x": 1}}, flows=[deepest])


def test_a_flow_function_that_nests_without_end_is_refused():
    def deeper(item):
        return cs.map([1], deeper)

    with pytest.raises(cs.Refused, match="nests more than 100 levels"):

        @cs.flow
        def endless() -> list:
            return deeper(1)


@pytest.mark.parametrize(
    ("subject", "nodes"),
    [
        ("flow", {"name": LONG, "a": {"set": 1}}),
        ("step", {"a": call(safe(LONG), resource="r")}),
        ("resource", {"a": {"map": "${[1]}", "do": call(safe("s"), resource=LONG)}}),
        ("resource", {"a": {"agent": {"instructions": "Go", "model": LONG}}}),
        ("queue", {"a": call(safe("s"), fallback=call(safe("t"), queue=LONG))}),
        ("event", {"a": {"wait": LONG}}),
        ("channel", {"a": {"approval": {"notify": [LONG]}}}),
    ],
)
def test_a_name_that_is_too_long_is_refused(subject, nodes):
    with pytest.raises(FlowError, match=f"the {subject} name .* and 200 is the most"):
        flow(**nodes)


async def test_a_stored_run_is_not_checked_again(sqlite_url, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(import_module("callsheet.flow.define"), "check_sizes", lambda *_: None)
        old = flow("${a}", a=call(step := safe("s"), 1, resource=LONG))
    async with cs.Engine(sqlite_url, worker=False) as web:
        await web.start(old, id="r")
    async with cs.Engine(sqlite_url, flows=[flow(a=call(step))]) as engine:
        assert await engine.run("r").result() == 1


def test_a_path_counts_in_bytes_through_sub_flows_and_with_the_names_that_plans_will_give():
    inner = flow(name="inner", **{"名" * 300: {"set": 1}})
    with pytest.raises(FlowError, match="could take 1,801 bytes"):
        flow(flows=[inner], **{"字" * 300: {"flow": "inner"}})
    led = {"supervisor": {"instructions": "Go", "team": {"m": {"call": safe("s")}}}}
    flow(**{"n" * 1390: led})
    with pytest.raises(FlowError, match=r"m:NAME' could take 1,803 bytes"):
        flow(**{"n" * 1400: led})


async def test_the_longest_path_fits_every_index_beside_the_longest_run_id(db):
    chance = random.Random(1)  # so that PostgreSQL cannot compress them
    ids = ["".join(chr(chance.randrange(0x20000, 0x2A000)) for _ in range(200)) for _ in range(2)]
    name = "n" + "".join(chance.choices(string.ascii_letters, k=MAX_PATH_BYTES - len("n/compensate")))
    pay = scripted("pay", key=lambda value: "order")
    waits = {"map": "${[1]}", "do": {"wait": "go", "timeout": "1h"}}
    longest = flow(**{name: call(pay, 1, compensate=call(safe("undo"))), f"{name}_ab": waits})
    async with cs.Engine(db) as engine:
        runs = []
        for id in ids:  # the second borrows the first one's result
            runs.append(await engine.start(longest, id=id))
            assert [waiting.reason for waiting in (await runs[-1].settled()).waiting] == ["event"]
        for run in runs:
            await run.signal("go", 1)
            await run.result()
    assert len(pay.calls) == 1


@pytest.mark.parametrize("event", [LONG, "", "paid ", "two\nlines"])
async def test_a_wait_for_an_event_that_nobody_could_signal_fails(sqlite_url, event):
    async with cs.Engine(sqlite_url) as engine:
        view = await (await engine.start(flow(a={"wait": "${input}"}), event)).settled()
    assert view.state == "FAILED" and "1 to 200 printable characters" in view.error["message"]


def test_a_fault_does_not_spell_out_a_long_name():
    with pytest.raises(FlowError) as refusal:
        flow(**{"n" * 3000: {"set": 1}})
    assert len(str(refusal.value)) < 400
