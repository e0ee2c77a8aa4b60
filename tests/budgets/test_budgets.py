import asyncio
import json
import shlex
import threading

import pytest

import callsheet as cs
from callsheet.adapters import Adapter, Pause
from callsheet.cli import main
from callsheet.flow.define import define
from callsheet.operations.entry import Operations
from callsheet.testing import crash_at_every_commit
from tests.support.flows import assert_log_gives_snapshot, call, flow, reasons, safe, scripted, states, until
from tests.support.model_server import Answer, calls
from tests.support.scripted_server import Reply

PRICE = {"input": 1000, "output": 2000}  # so the server's usual reply, of 100 and 10 tokens, costs 0.12


def ask(cap=100, **keys):
    """It reserves about 270 tokens."""
    return {"agent": {"instructions": "Say hello."} | ({"max_output_tokens": cap} if cap else {})} | keys


def many(count, node=None, **keys):
    return {"map": list(range(count)), "do": node or ask()} | keys


def priced(model):
    return cs.Config.parse({"models": {"default": model.model_config(price=PRICE)}})


def tokens(view):
    return view.usage.input_tokens + view.usage.output_tokens


def last(events, fact, task=""):
    return [event.facts[fact] for event in events if event.task == task and fact in event.facts][-1]


async def stored_events(run):
    return await run._runtime.read(lambda store: store.events(run.id))


async def test_parallel_calls_cannot_overshoot_and_go_on_once_it_is_raised(model, running):
    model.default = Answer("Hello", input_tokens=160, output_tokens=100)  # nearly all that each reserves
    limited = flow(
        "${len(a)}", a=many(20, ask(on_failure="skip", fallback={"set": "x"})), top={"budget": {"tokens": 1500}}
    )
    async with running(limited) as run:
        view = await run.settled()
        assert (len(model.requests), tokens(view), set(reasons(view).values())) == (5, 1300, {"budget"})
        assert view.waiting[0].command == "callsheet budget r --tokens 3000"
        assert "1,300 of 1,500 tokens are spent" in view.status
        with pytest.raises(cs.Refused, match="Raise its budget"):
            await run.resolve(view.waiting[0].task, "skip")
    async with running(limited) as run:
        await run.raise_budget(tokens=6000, user="ann")
        assert await run.result() == 20
        assert [event.actor for event in await run.events() if event.type == "raise_budget"] == ["ann"]
        await assert_log_gives_snapshot(run)
    assert len(model.requests) == 20


async def test_calls_wait_for_reservations_to_settle_rather_than_block(model, running):
    go = threading.Event()
    model.default = lambda request: go.wait(30) and Answer("Hello", input_tokens=10, output_tokens=1)
    async with running(flow(a=many(20, budget={"tokens": 600}))) as run:
        view = await until(run, lambda view: len(view.waiting) == 18)
        assert (view.state, set(reasons(view).values())) == ("RUNNING", {"limit"})
        go.set()
        view = await run.settled()
    assert (view.state, tokens(view)) == ("SUCCEEDED", 220)


def test_childrens_tokens_count_once_against_the_parent_also_after_a_crash(model, config):
    """Scenario 30."""
    model.default = "Hello"
    limited = flow(a={"nodes": {"b": many(2), "c": ask(after=["b"])}, "budget": {"tokens": 5000}})

    def scenario(harness):
        run = harness.start(limited)
        run.result()
        return run.show().usage, harness.runtime.store.events(run.id)

    trials = crash_at_every_commit(scenario, config=config)
    lost_counts = set()
    for trial in trials:
        usage, events = trial.result
        unsettled = [last(events, "reserved", task) for task in ("a.b[0]", "a.b[1]", "a.c")]
        lost = [amount[0] for each in unsettled for amount in each.values()]
        assert len(lost) == sum(event.type == "crash" for event in events)
        assert usage.input_tokens + usage.output_tokens == 330
        assert last(events, "spent", "a")[0] == 330 + sum(lost)
        lost_counts.add(len(lost))
    assert {0, 1} <= lost_counts


async def test_it_counts_across_attempts_and_a_retry_of_the_run(model, running):
    model.default = Answer("no JSON", input_tokens=400, output_tokens=100)
    node = ask(returns={"n": "int"}, retry={"max": 1, "delay": 0.001}, budget={"tokens": 2200})
    async with running(flow(a=node)) as run:
        assert (await run.settled()).state == "FAILED"
        await run.retry()
        view = await run.settled()
        assert (reasons(view), tokens(view)) == ({"a": "budget"}, 1500)
        assert view.waiting[0].command == "callsheet budget r a --tokens 4400"


@pytest.mark.parametrize(("first", "is_counted"), [(429, False), (503, True), (None, True)])
async def test_a_request_that_may_have_been_paid_for_stays_counted(model, running, first, is_counted):
    model.then(Reply(status=first) if first else Answer("", input_tokens=0, output_tokens=0), "Hello")
    async with running(flow(a=ask(retry={"delay": 0.001}), top={"budget": {"tokens": 1000}})) as run:
        await run.result()
        events = await stored_events(run)
    reserved = next(event.facts["spent"][0] for event in events if event.type == "spend")
    assert last(events, "spent")[0] == 110 + is_counted * reserved


@pytest.mark.parametrize(
    ("node", "script"),
    [
        (ask(), ["Hello"]),
        (ask(returns={"姓名": "str", "tags": "list[str]"}), ["no", {"姓名": "a", "tags": []}]),
        ({"agent": {"instructions": "Go", "tools": [safe("s")]}}, [calls(("s", {"value": '"' * 99}), ("t", {})), "."]),
        ({"agent": {"instructions": "Go.", "max_input_tokens": 600}, "with": {"text": "长" * 9000}},
         [calls(("read_reference", {"reference": "input:text"})), "."]),
        ({"supervisor": {"instructions": "Go.", "team": [safe("s")]}, "returns": {"a": "int"}},
         [{"tasks": [{"name": "x", "call": "s"}]}, {"done": {"a": 1}}]),
    ],
)  # fmt: skip
async def test_a_reservation_is_at_least_a_token_for_each_byte_sent(model, sqlite_url, config, node, script):
    model.then(*script)
    async with cs.Engine(sqlite_url, config=config) as engine:
        run = await engine.start(flow(a=node | {"retry": {"delay": 0.001}}, top={"budget": {"tokens": 20_000}}))
        await run.result()
        events = [event for event in await stored_events(run) if event.type == "reserve"]
    for request, event in zip(model.requests, events, strict=True):
        body = request.json
        text = "".join(message["content"] or "" for message in body["messages"])
        rest = [body.get("tools"), body.get("response_format"), *(each.get("tool_calls") for each in body["messages"])]
        text += json.dumps(list(filter(None, rest)), ensure_ascii=False)
        assert len(text.encode()) + body["max_tokens"] <= list(event.facts["reserved"].values())[-1][0]


async def test_an_answer_that_the_budget_cut_short_blocks_and_is_no_failure(model, running):
    model.then(lambda request: Answer("Hel", finish_reason="length", output_tokens=request.json["max_tokens"]), "Hello")
    async with running(flow("${a}", a=ask(None, retry=0, on_failure="skip", budget={"tokens": 1000}))) as run:
        assert reasons(await run.settled()) == {"a": "budget"}
        await run.raise_budget(tokens=100_000)
        assert await run.result() == "Hello"
    assert 800 < model.requests[0].json["max_tokens"] < 1000
    assert model.requests[1].json["max_tokens"] > 4096


@pytest.mark.parametrize(
    ("budget", "needs", "requests"),
    [({"tokens": 10**6}, 30_000, 1), ({"cost": 1000}, 30_000, 1), ({"tokens": 60_000}, 10_000, 2)],
)
async def test_a_budget_leaves_a_model_room_to_reason(model, sqlite_url, budget, needs, requests):
    def reason(request):
        cap = request.json["max_tokens"]
        return Answer("Yes", output_tokens=needs) if cap >= needs else Answer("", [], "length", output_tokens=cap)

    model.default = reason
    config = cs.Config.parse({"models": {"default": model.model_config(price={"input": 1, "output": 5})}})
    async with cs.Engine(sqlite_url, config=config) as engine:
        run = await engine.start(flow("${a}", a=ask(None, retry=0, budget=budget)))
        assert (await run.result(), len(model.requests)) == ("Yes", requests)


@pytest.mark.parametrize(("options", "requests"), [({}, 1), ({"tools": [safe("look")], "max_turns": 2}, 2)])
async def test_an_answer_cut_off_below_the_budgets_cap_is_a_bad_answer(model, running, options, requests):
    model.default = Answer("Hel", finish_reason="length", output_tokens=5)
    node = {"agent": {"instructions": "Go.", **options}, "retry": 0, "budget": {"tokens": 4000}}
    async with running(flow(a=node)) as run:
        assert ((await run.settled()).state, len(model.requests)) == ("FAILED", requests)


async def test_nested_budgets_each_hold(model, running):
    model.default = "Hello"
    inner = flow(name="inner", a=ask(), b=ask(after=["a"]), top={"budget": {"tokens": 300}})
    nodes = {name: {"flow": "inner", "budget": {"tokens": 9000}} for name in "xy"}
    async with running(flow(flows=[inner], top={"budget": {"tokens": 550}}, **nodes)) as run:
        assert reasons(await run.settled()) == {"x.b": "budget", "y.b": "budget"}
        for task, given, says in [
            (None, {"tokens": 900}, "Several budgets"),
            ("x", {"tokens": 200}, "new total"),
            ("x", {"cost": 1}, "does not limit cost"),
            ("x.a", {"tokens": 900}, "no budget of its own"),
            ("x", {"cost": float("nan")}, "above zero"),
            ("x", {}, "tokens, cost or both"),
        ]:
            with pytest.raises(cs.Refused, match=says):
                await run.raise_budget(task, **given)
        await run.raise_budget("x.b", tokens=900)
        await run.raise_budget("y", tokens=900)
        [wait] = (await run.settled()).waiting
        assert "the run's budget: 330 of 550 tokens" in wait.text


async def test_cost(model, db):
    model.default = "Hello"
    async with cs.Engine(db, config=priced(model)) as engine:
        run = await engine.start(flow(a=many(10), top={"budget": {"cost": 1}}), id="r")
        view = await run.settled()
        assert (view.usage.cost, view.waiting[0].command) == (pytest.approx(0.72), "callsheet budget r --cost 2.0")
        await run.raise_budget(cost=2)
        assert (await run.settled()).state == "SUCCEEDED"


async def test_a_cost_budget_needs_a_price(model, db, config):
    model.default = "Hello"
    limited = flow("${a}", a=ask(), top={"budget": {"cost": 1}})
    async with cs.Engine(db, config=config) as engine:
        with pytest.raises(cs.Refused, match="price of model 'default'"):
            await engine.start(limited)
        assert await engine.runs() == []
    async with cs.Engine(db, config=priced(model), worker=False) as client:
        await client.start(limited, id="r")
    async with cs.Engine(db, config=config, flows=[limited]) as engine:
        view = await until(engine.run("r"), lambda view: view.waiting)
        assert (reasons(view), model.requests) == ({"a": "unpriced"}, [])
    async with cs.Engine(db, config=priced(model), flows=[limited]) as engine:
        assert await engine.run("r").result() == "Hello"


@pytest.mark.parametrize(("name", "is_known"), [("openai:gpt-6.1-terra", True), ("openai:no-such-model", False)])
async def test_well_known_models_need_no_configured_price(sqlite_url, name, is_known):
    config = cs.Config.parse({"models": {"default": {"model": name}}})
    async with cs.Engine(sqlite_url, config=config, worker=False) as client:
        starting = client.start(flow(a=ask(budget={"cost": 1})))
        assert isinstance((await asyncio.gather(starting, return_exceptions=True))[0], cs.Refused) != is_known


def spender(name="spend", **usage):
    return safe(name, then=lambda _: cs.context().report_usage(model_calls=1, **usage))


async def test_steps_that_report_usage_stop_but_other_steps_and_compensations_do_not(running):
    spend, send = spender(input_tokens=400), scripted("send")
    nodes = {
        "first": call(spend, compensate=call(spend)),
        "rest": many(5, call(spend), after=["first"]),
        "wait": {"wait": "go"},
        "send": call(send, after=["wait"]),
    }
    async with running(flow(top={"budget": {"tokens": 1000}}, **nodes)) as run:
        assert tokens(await run.settled()) == 1200
        await run.signal("go")
        assert states(await run.settled())["send"] == "SUCCEEDED"
        await run.cancel()
        view = await run.settled()
    assert (view.state, tokens(view)) == ("CANCELLED", 1600)


async def test_tokens_with_no_cost_stop_a_cost_budget_until_a_person_accepts_them(running):
    spend = spender(input_tokens=400)
    async with running(flow(a=many(3, call(spend), concurrency=1, budget={"cost": 1}))) as run:
        [wait] = (await run.settled()).waiting
        assert ("'spend' used tokens with no cost" in wait.text, len(spend.calls)) == (True, 1)
        await run.raise_budget(cost=1)
        assert (await run.settled()).state == "SUCCEEDED"


async def test_an_adapted_agent_stops_between_turns(running):
    class Endless(Adapter):
        async def advance(self, inputs, state, answers):
            cs.context().report_usage(model_calls=1, input_tokens=400)
            return Pause(None)

    adapter = Endless()
    step = cs.adapt(adapter, name="endless")
    node = {"call": step, "with": {"prompt": "Go."}}
    async with running(flow(a=node | {"budget": {"tokens": 1000}})) as run:
        view = await run.settled()
        assert (reasons(view), tokens(view)) == ({"a.turn[3].run": "budget"}, 1200)
        adapter.reports_cost = False
        with pytest.raises(cs.Refused, match="reports no cost"):
            await Operations(run._runtime).start(flow(a=node | {"budget": {"cost": 1}}))


def test_the_builder_and_the_printed_command(model, config, sqlite_url, tmp_path, capsys):
    @cs.agent(max_output_tokens=100)
    def greet() -> str:
        """Say hello."""

    @cs.flow(budget={"tokens": 1000})
    def limited() -> str:
        return greet.options(budget={"tokens": 50})()

    (tmp_path / "limited.yaml").write_text(limited.to_yaml())
    assert cs.load(tmp_path / "limited.yaml").hash == limited.hash
    model.then("Hello")
    with pytest.raises(cs.RunBlocked, match="budget"):
        limited.run(id="r", db=sqlite_url, config=config)
    main(["show", "r", "--db", sqlite_url])
    [command] = [line for line in capsys.readouterr().out.splitlines() if "callsheet budget r greet" in line]
    assert main([*shlex.split(command)[1:], "--as", "ann"]) == 0
    assert limited.run(id="r", db=sqlite_url, config=config) == "Hello"


@pytest.mark.parametrize(
    "budget", [{}, 5, {"token": 5}, {"tokens": 0}, {"tokens": 1.5}, {"cost": True}, {"cost": "$1"}]
)
def test_the_checker_refuses_a_bad_budget(budget):
    for document in ({"budget": budget, "nodes": {"a": ask()}}, {"nodes": {"a": ask(budget=budget)}}):
        with pytest.raises(cs.FlowError, match="budget"):
            define({"flow": "f", **document}, steps={})
