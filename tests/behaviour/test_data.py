"""What steps see, what is kept of their results, and what the history shows."""

import json

import pytest
from pydantic import BaseModel

import callsheet as cs
from tests.support.flows import QUICK, call, flow, safe, scripted, states, values
from tests.support.scripted_server import Reply, ScriptedServer

AWKWARD = {
    "z": "a\0b",
    "a": [2**70, -(10**40), 1.0, 1e-320, -0.0],
    "退款": "🙂 \u2028 e\u0301",
    "": {"\0": None},
    "1": True,
}


class Public(BaseModel):
    name: str


async def test_only_declared_fields_are_kept_and_a_step_sees_only_its_inputs(engine):
    look_up, reader = safe("look_up", {"name": "n", "secret": "s"}, returns=Public), safe("reader")
    run = await engine.start(flow(a=call(look_up), b=call(reader, "${a}")), {"unrelated": 1})
    await run.result()
    assert values(reader) == [{"name": "n"}]
    assert (await run.task("b")).inputs == {"value": {"name": "n"}}
    assert "secret" not in json.dumps((await run.show(at=(await run.show()).seq)).to_json())


async def test_a_value_that_breaks_an_input_contract_never_reaches_the_step(engine):
    seen = []

    @cs.step
    def pay(value: int) -> None:
        seen.append(value)

    view = await (await engine.start(flow(a=call(pay, "${input}")), "lots")).settled()
    assert (view.state, seen) == ("FAILED", []) and "value" in view.error["message"]


async def test_values_come_back_exactly_live_and_after_a_restart(db):
    echo = safe("echo")
    exact = flow("${[input, a, w, b]}", a=call(echo, "${input}"), w={"wait": "go"}, b=call(echo, "${a}", after=["w"]))
    async with cs.Engine(db) as engine:
        await (await engine.start(exact, AWKWARD, id="r")).settled()
    async with cs.Engine(db, flows=[exact]) as engine:
        await engine.run("r").signal("go", AWKWARD)
        assert json.dumps(await engine.run("r").result()) == json.dumps([AWKWARD] * 4)
    assert json.dumps(values(echo)) == json.dumps([AWKWARD] * 2)


@pytest.mark.parametrize("value", [float("nan"), float("inf"), "\ud800"], ids=["nan", "inf", "surrogate"])
async def test_a_value_that_cannot_be_stored_fails_its_one_task_by_name(engine, value):
    nodes = {"a": call(safe("a", {"score": value}), retry=0, on_failure="skip"), "b": call(safe("b"), 1)}
    view = await (await engine.start(flow("${[a, b]}", **nodes))).settled()
    assert view.output == [None, 1] and "score" in view.notes[0].text
    with pytest.raises(cs.Refused, match="score"):
        await engine.start(flow(**nodes), {"score": value})


async def test_an_error_message_of_any_text_is_stored(engine):
    view = await (await engine.start(flow(a=call(safe("a", cs.Permanent("a\0b \ud800")))))).settled()
    assert view.error["message"] == "a\0b \\ud800"


async def test_data_is_never_evaluated(engine):
    text, echo = "${1 / 0} $${input}", safe("echo")
    passing = flow(
        "${[each, w]}",
        top={"shared": {"text": "${input}"}},
        a=call(echo, "<${shared.text}>"),
        each={"map": "${[a]}", "do": {"set": "${item}"}},
        w={"wait": "go"},
    )
    run = await engine.start(passing, text)
    await run.signal("go", text)
    assert await run.result() == [[f"<{text}>"], text]


async def test_credentials_from_the_config_reach_neither_history_nor_logs(db, monkeypatch, caplog):
    token = "made-up-token-0123456789"
    monkeypatch.setenv("SHOP_TOKEN", token)
    with ScriptedServer(Reply(f"bad token {token}".encode(), 401)) as server:
        shop = {"base_url": server.url, "headers": {"Authorization": "env:SHOP_TOKEN"}}
        leaking = flow(
            a={"http": {"resource": "shop", "path": "/"}, "retry": QUICK, "on_failure": "skip"},
            b=call(safe("b", cs.Permanent(f"refused {token}")), on_failure="skip"),
        )
        async with cs.Engine(db, config=cs.Config.parse({"resources": {"shop": shop}})) as engine:
            run = await engine.start(leaking)
            view, events = await run.settled(), await run.events()
    assert server.requests[0].headers["Authorization"] == token and len(view.notes) == 2
    assert token not in f"{view}{events}{caplog.text}"


async def test_show_at_gives_the_run_as_it_stood(engine):
    step = safe("step")
    run = await engine.start(flow("${b}", a=call(step, 1), b=call(step, "${a + 1}")))
    await run.result()
    seq = next(event.seq for event in await run.events() if (event.task, event.type) == ("a", "succeed"))
    before, after = await run.show(at=seq - 1), await run.show(at=seq)
    assert (before.state, states(before)) == ("RUNNING", {"a": "RUNNING", "b": "CREATED"})
    assert [[task.output for task in view.tasks] for view in (before, after)] == [[None, None], [1, None]]
    with pytest.raises(cs.Refused, match="events 1 to"):
        await run.show(at=10_000)


async def test_spans_form_the_task_tree_under_the_callers_trace(engine):
    trace, caller = "ab" * 16, "cd" * 8
    step = safe("step", then=lambda value: cs.context().trace_id)
    run = await engine.start(flow("${m}", m={"map": [1, 2], "do": call(step)}), traceparent=f"00-{trace}-{caller}-01")
    assert await run.result() == [trace, trace]
    events = await run.events()
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    assert {event.trace_id for event in events} == {trace} and (await engine.find(trace)).id == run.id
    spans = {event.task: event.span_id for event in events}
    parents = {event.task: event.parent_span_id for event in events}
    assert len({event.span_id for event in events}) == len(spans) == 4
    assert parents == {"": caller, "m": spans[""], "m[0]": spans["m"], "m[1]": spans["m"]}


async def test_request_ids_differ_between_tasks_and_runs(engine):
    step = scripted("step")
    same = flow(m={"map": [1, 1], "do": call(step, "${item}")})
    for _ in range(2):
        await (await engine.start(same)).result()
    assert len({seen.request_id for seen in step.calls}) == 4


async def test_the_same_id_and_input_is_the_same_run(engine):
    step = scripted("step")
    once = flow("${a}", a=call(step, "${input}"))
    assert [await (await engine.start(once, 1, id="r")).result() for _ in range(2)] == [1, 1]
    with pytest.raises(cs.Refused, match="another input"):
        await engine.start(once, 2, id="r")
    assert len(step.calls) == 1


async def test_a_loop_of_1000_rounds_stores_about_ten_times_what_100_do(engine):
    async def stored(rounds):
        loop = {"loop": {"max": rounds, "start": 0}, "do": {"set": "${previous + 1}"}}
        run = await engine.start(flow("${count}", count=loop))
        assert await run.result() == rounds
        view = await run.show()
        return len(f"{await run.events()}{await run.show(at=view.seq)}")

    assert 9 < await stored(1000) / await stored(100) < 11
