import asyncio
import json
import re

import pytest

import callsheet as cs
from callsheet.testing import crash_at_every_commit
from tests.support.flows import (
    Gate,
    assert_log_gives_snapshot,
    call,
    ended,
    flow,
    reasons,
    safe,
    scripted,
    states,
    until,
    values,
)
from tests.support.model_server import Answer, ModelServer, calls
from tests.support.scripted_server import Reply


def agent(tools, beside=None, **options):
    node = {"agent": {"instructions": "Help.", "tools": tools, **options}} | (beside or {})
    return flow("${a}", a=node)


def use(name, *given):
    return calls(*((name, {"value": value}) for value in given))


async def test_turns_and_tool_calls_are_tasks(model, running):
    @cs.step(idempotent=True)
    def search(query: str, tenant: str, limit: int = 2) -> list[str]:
        """Finds ${articles}."""
        return [f"{tenant}:{query}"] * limit

    model.then(calls(("search", {"query": "${x}"})), calls(("search", {"query": "b", "limit": 1})), "Done")
    tools = [{"call": search, "with": {"tenant": "${input.tenant}"}}]
    async with running(agent(tools, {"with": {"q": "${input.q}"}}), {"tenant": "acme", "q": "why"}) as run:
        view = await run.settled()
        assert (await run.task("a.search:2")).inputs == {"query": "b", "limit": 1, "tenant": "acme"}
        await assert_log_gives_snapshot(run)
    assert (view.output, view.usage.model_calls) == ("Done", 3)
    assert {"a[0]", "a[1]", "a[2]"} <= states(view).keys()
    assert model.tool_replies() == ['["acme:${x}","acme:${x}"]', '["acme:b"]']
    first, last = model.requests[0].json, model.requests[-1].json
    assert [message["content"] for message in first["messages"]] == ["Help.", '{"q":"why"}']
    assert first["tools"][0]["function"]["description"] == "Finds ${articles}."
    assert "tenant" not in json.dumps(first)
    assert len({message["tool_call_id"] for message in last["messages"] if message["role"] == "tool"}) == 2


def test_a_crash_at_any_commit_repeats_no_stored_turn_or_unsafe_tool(model, config):
    script = {0: calls(("look", {"value": 1}), ("pay", {"value": 2})), 2: use("pay", 3), 3: "Paid"}
    model.default = lambda request: script[sum(message["role"] == "tool" for message in request.json["messages"])]
    paying = agent([safe("look"), scripted("pay")])

    def scenario(harness):
        run = harness.start(paying)
        assert run.result() == "Paid"
        return [event.task for event in run.events() if event.type == "start"], run.events()

    trials = crash_at_every_commit(scenario, config=config)
    assert len(trials) > 10
    for trial in trials:
        starts, events = trial.result
        assert sorted(each.output for each in trial.calls if each.name == "pay" and each.returned) == [2, 3]
        for turn in ("a[0]", "a[1]", "a[2]"):
            own = [event.type for event in events if event.task == turn]
            assert "start" not in own[own.index("succeed") :]
            assert sum(each.task == turn for each in trial.calls) <= starts.count(turn)
        # Only a turn whose commit was lost is asked again.
        assert trial.effects["model:default"] <= (3 if trial.landed or trial.commit is None else 4)


async def test_approvals_of_one_turn_are_answered_in_any_order_across_a_restart(model, running):
    pay = scripted("pay")
    paying = agent([{"call": pay, "approval": {"when": "${args.value > 10}", "approvers": ["lead"]}}])
    model.then(use("pay", 20, 30, 40, 5), "Paid")
    model.default = use("pay", 999)  # what it would say if it were asked again
    async with running(paying) as run:
        view = await run.settled()
        assert {wait.task: wait.show["value"] for wait in view.waiting} == {
            f"a.pay:{n}.approval": amount for n, amount in [(1, 20), (2, 30), (3, 40)]
        }
        await run.approve("a.pay:3.approval", user="lead")
        await run.settled()
    async with running(paying) as run:
        with pytest.raises(cs.Refused, match="valu"):
            await run.approve("a.pay:1.approval", user="lead", value={"valu": 1})
        await run.approve("a.pay:1.approval", user="lead", value={"value": 21})
        await run.settled()
        await run.approve("a.pay:2.approval", user="lead")
        assert await run.result() == "Paid"
    assert values(pay) == [5, 40, 21, 30]
    assert model.tool_replies() == ['{"arguments_as_edited_by_approver":{"value":21},"result":21}', "30", "40", "5"]


async def test_a_rejected_tool_fails_the_run_whatever_the_policy(model, running):
    pay = scripted("pay")
    model.then(use("pay", 1))
    async with running(agent([{"call": pay, "approval": True}], {"on_failure": "skip"})) as run:
        await run.settled()
        await run.reject("a.pay:1.approval", user="lead")
        view = await ended(run)
    assert (view.state, view.error["type"], pay.calls, len(model.requests)) == ("FAILED", "Rejected", [], 1)


async def test_an_approval_does_not_hide_the_flows_own_names(model, running):
    pay = scripted("pay")
    model.then(calls(("pay", {})), "Paid")
    tools = [{"call": pay, "with": {"value": "${approval}"}, "approval": True}]
    async with running(flow(approval={"set": 7}, a={"agent": {"instructions": "Go.", "tools": tools}})) as run:
        await run.settled()
        await run.approve("a.pay:1.approval", user="lead")
        await run.result()
    assert values(pay) == [7]


@pytest.mark.parametrize("output", ["native", "tool"])
async def test_an_invalid_answer_is_asked_again_and_repeats_no_tool(model, db, output):
    pay = scripted("pay")
    give = (lambda value: value) if output == "native" else (lambda value: calls(("answer", value)))
    model.then(use("pay", 1), give({"total": "lots"}), give({"total": 1}))
    config = cs.Config.parse({"models": {"default": model.model_config(output=output)}})
    assert agent([pay], {"returns": {"total": "int"}}).run(db=db, config=config) == {"total": 1}
    assert values(pay) == [1]
    assert "output.total" in model.prompt()


async def test_800_calls_run_ten_at_a_time_while_other_runs_go_on(model, db, config):
    live, peak, full, opened = set(), 0, asyncio.Event(), asyncio.Event()

    @cs.step(idempotent=True)
    async def look(value: int) -> int:
        nonlocal peak
        live.add(value)
        peak = max(peak, len(live))
        if peak == 10:
            full.set()
        await opened.wait()
        live.remove(value)
        return value

    model.then(use("look", *range(800)), "Seen")
    big, small = agent([look]), flow("${b}", name="small", b=call(safe("other"), 1))
    async with cs.Engine(db, flows=[big, small], config=config) as engine:
        run = await engine.start(big)
        await full.wait()
        assert await (await engine.start(small)).result() == 1
        opened.set()
        assert await run.result() == "Seen"
    assert peak == 10
    assert model.tool_replies() == [str(n) for n in range(800)]


async def test_max_calls_holds_across_a_restart(model, running):
    pay = scripted("pay")
    capped = agent({"pay": {"call": pay, "max_calls": 2}, "pause": {"wait": "go"}})
    model.then(calls(("pay", {"value": 1}), ("pause", {})), use("pay", 2, 3), use("pay", 4, 5), "Paid")
    async with running(capped) as run:
        await run.settled()
    async with running(capped) as run:
        await run.signal("go")
        assert await run.result() == "Paid"
    assert values(pay) == [1, 2]
    assert sum("max_calls is 2" in reply for reply in model.tool_replies()) == 3


async def test_failures_and_bad_calls_go_back_to_the_model(model, finish):
    @cs.step
    def pay(amount: int, to: str) -> int:
        raise cs.Permanent("no funds")

    bad = [("pya", {}), ("pay", {"amount": "x"}), ("pay", "{not json"), ("pay", {"amount": 1, "to": "them"})]
    model.then(calls(*bad, ("pay", {"amount": 1})), "Sorry")
    view = await finish(agent([{"call": pay, "with": {"to": "us"}}]))
    assert view.output == "Sorry"
    expected = ["Did you mean 'pay'", "amount", "one JSON object", "no input 'to'", "no funds"]
    assert all(text in reply for text, reply in zip(expected, model.tool_replies(), strict=True))


async def test_an_unknown_outcome_blocks_and_no_model_is_told(model, running):
    pay = scripted("pay", cs.Unknown("timed out"))
    model.then(use("pay", 1), "Paid")
    async with running(agent([pay])) as run:
        assert reasons(await run.settled()) == {"a.pay:1": "unknown"}
        assert len(model.requests) == 1
        await run.resolve("a.pay:1", "skip")
        await run.result()
    assert "do not repeat it" in model.tool_replies()[0]


@pytest.mark.parametrize(
    ("answer", "error", "says", "ran"),
    [
        (use("look", 1), "TurnLimit", "max_turns (3)", 2),
        (use("invented", 1), "TurnLimit", "no tool 'invented'", 0),
        ("never JSON", "TurnLimit", "not valid JSON", 0),
        (Answer("", finish_reason="length"), "TurnLimit", "cut off", 0),
        (use("look", *range(1001)), "TaskLimit", "max_tasks is 1,000", 0),
    ],
)
async def test_a_model_that_never_finishes_is_stopped(model, finish, answer, error, says, ran):
    look, model.default = safe("look"), answer
    view = await finish(agent([look], {"returns": "int"}, max_turns=3))
    assert (view.error["type"], len(look.calls)) == (error, ran)
    assert says in view.error["message"]
    assert len(model.requests) <= 3


@pytest.mark.parametrize("ending", [Reply(status=400), use("pay", 2)])
async def test_retry_asks_only_the_last_turn_again(model, running, ending):
    pay = scripted("pay")
    model.then(use("pay", 1), ending, "Paid")
    async with running(agent([pay], max_turns=2)) as run:
        assert (await run.settled()).state == "FAILED"
        await run.retry()
        assert await run.result() == "Paid"
    assert (values(pay), len(model.requests)) == ([1], 3)


async def test_undone_tools_run_again_and_so_do_the_turns_that_saw_them(model, running):
    book, undo = scripted("book", "first", "second"), safe("undo")
    model.then(use("book", 1), use("look", 1), Reply(status=400), "Booked")
    tools = [{"call": book, "compensate": call(undo, ["${args.value}", "${result}"])}, safe("look")]
    async with running(agent(tools)) as run:
        assert (await run.settled()).state == "FAILED"
        assert values(undo) == [[1, "first"]]
        await run.retry()
        assert await run.result() == "Booked"
    assert model.tool_replies() == ["second"]
    assert book.calls[0].request_id != book.calls[1].request_id


async def test_cancel_waits_for_an_unsafe_tool_and_undoes_it(model, running):
    gate, undo = Gate(), safe("undo")
    model.then(use("book", 1))
    async with running(agent([{"call": scripted("book", gate), "compensate": call(undo, "${result}")}])) as run:
        await gate.reached()
        await run.cancel()
        gate.open()
        assert (await ended(run)).state == "CANCELLED"
    assert (values(undo), len(model.requests)) == ([1], 1)


async def test_a_fork_keeps_the_turns_before_its_start(model, running):
    pay = scripted("pay")
    model.then(use("pay", 1), "First", "Second")
    async with running(agent([pay])) as run:
        await run.result()
        assert await (await run.fork("a[1]")).result() == "Second"
    assert (values(pay), model.tool_replies()) == ([1], ["1"])


def test_each_turn_falls_back_to_the_next_model(model, db):
    model.then(Reply(status=503), "Done")
    with ModelServer(use("look", 1)) as spare:
        config = cs.Config.parse({"models": {"default": model.model_config(), "spare": spare.model_config()}})
        assert agent([safe("look")], {"retry": 0}, model=["default", "spare"]).run(db=db, config=config) == "Done"
    assert (len(spare.requests), model.tool_replies()) == (1, ["1"])


async def test_large_values_move_out_and_can_be_read_whole(model, finish):
    document, pages = "".join(f'{n}"退\n' for n in range(500)), []

    def reader(request):
        if replies := model.tool_replies():
            pages.append(json.loads(replies[-1]))
        offset = pages[-1]["next_offset"] if pages else 0
        return "Read" if offset is None else calls(("read_reference", {"reference": "input:doc", "offset": offset}))

    model.default = reader
    view = await finish(agent([], {"with": {"doc": document, "note": "small"}}, max_input_tokens=1200))
    assert (view.output, "".join(page["text"] for page in pages)) == ("Read", document)
    assert '"note":"small"' in model.prompt()
    assert re.search(r'"reference":"result:\d', model.prompt())
    assert all(len(model.prompt(n).encode()) <= 3600 for n in range(len(model.requests)))


async def test_a_prompt_that_cannot_fit_is_not_sent(model, finish):
    view = await finish(agent([], max_input_tokens=5))
    assert "max_input_tokens is 5" in view.error["message"]
    assert not model.requests


async def test_text_streams_to_a_listener(model, running):
    model.then(use("look", 1), "One two three")
    node = {"agent": {"instructions": "Go.", "tools": [safe("look")]}, "after": ["go"]}
    async with running(flow("${a}", go=call(safe("go", gate := Gate())), a=node)) as run:

        async def listen():
            gate.open()
            return [token.text async for token in run.stream()]

        assert await listen() == ["One ", "two ", "three"]
        view = await until(run, lambda view: view.state == "SUCCEEDED")
    assert (view.output, view.usage.input_tokens) == ("One two three", 200)
